(* From a step as it is sent to an action of the model, and the machine and the reply after that. *)

open Model

let z = Z.of_int
let changed page words = List.fold_left (fun p (i, v) -> Store.set p i v) page (Wire.pairs words)

(* A fold has no decision about the kind of block that it makes, but each kind has to be tried. *)
let note_fold = function
  | Call (RTT_FOLD _), DropTable (_, _, _, _, whole) ->
    if not (Coverage.branch "to private memory" (is_assigned whole)) then
      ignore (Coverage.branch "to the host's memory" (is_shared whole))
  | _ -> ()

let take action s =
  let outcome = decision s action in
  note_fold (action, outcome.does);
  (apply s outcome, outcome.says)

let call command = take (Call command)

let page_out x oracle =
  let tag, ciphertext = match oracle with a :: b :: rest -> ([ a; b ], rest) | _ -> ([], []) in
  call (PAGE_OUT (x 1, x 2, x 3, tag, changed zeros ciphertext))

(* The host's calls that the model has. [x] gives a register. *)
let commands =
  [
    (0xc400_0151, "GRANULE_DELEGATE", fun x _ -> call (GRANULE_DELEGATE (x 1)));
    (0xc400_0152, "GRANULE_UNDELEGATE", fun x _ -> call (GRANULE_UNDELEGATE (x 1)));
    (0xc400_0153, "DATA_CREATE", fun x _ -> call (DATA_CREATE (x 1, x 2, x 3, x 4)));
    (0xc400_0154, "DATA_CREATE_UNKNOWN", fun x _ -> call (DATA_CREATE_UNKNOWN (x 1, x 2, x 3)));
    (0xc400_0155, "DATA_DESTROY", fun x _ -> call (DATA_DESTROY (x 1, x 2)));
    (0xc400_0157, "REALM_ACTIVATE", fun x name -> call (REALM_ACTIVATE (x 1, name)));
    (0xc400_0158, "REALM_CREATE", fun x _ -> call (REALM_CREATE (x 1, x 2)));
    (0xc400_0159, "REALM_DESTROY", fun x _ -> call (REALM_DESTROY (x 1)));
    (0xc400_015a, "REC_CREATE", fun x _ -> call (REC_CREATE (x 1, x 2, x 3)));
    (0xc400_015b, "REC_DESTROY", fun x _ -> call (REC_DESTROY (x 1)));
    (0xc400_015c, "REC_ENTER", fun x _ -> call (REC_ENTER (x 1, x 2)));
    (0xc400_015d, "RTT_CREATE", fun x _ -> call (RTT_CREATE (x 1, x 2, x 3, x 4)));
    (0xc400_015e, "RTT_DESTROY", fun x _ -> call (RTT_DESTROY (x 1, x 2, x 3)));
    (0xc400_015f, "RTT_MAP_UNPROTECTED",
     fun x _ -> call (RTT_MAP_UNPROTECTED (x 1, x 2, x 3, x 4)));
    (0xc400_0161, "RTT_READ_ENTRY", fun x _ -> call (RTT_READ_ENTRY (x 1, x 2, x 3)));
    (0xc400_0162, "RTT_UNMAP_UNPROTECTED", fun x _ -> call (RTT_UNMAP_UNPROTECTED (x 1, x 2, x 3)));
    (0xc400_0164, "PSCI_COMPLETE", fun x _ -> call (PSCI_COMPLETE (x 1, x 2, x 3)));
    (0xc400_0166, "RTT_FOLD", fun x _ -> call (RTT_FOLD (x 1, x 2, x 3)));
    (0xc400_0167, "REC_AUX_COUNT", fun x _ -> call (REC_AUX_COUNT (x 1)));
    (0xc400_0168, "RTT_INIT_RIPAS", fun x _ -> call (RTT_INIT_RIPAS (x 1, x 2, x 3)));
    (0xc400_0169, "RTT_SET_RIPAS", fun x _ -> call (RTT_SET_RIPAS (x 1, x 2, x 3, x 4)));
    (0xc700_0210, "GRANULE_DELEGATE_RANGE", fun x _ -> delegate_range (x 1) (x 2));
    (0xc700_0211, "GRANULE_UNDELEGATE_RANGE", fun x _ -> undelegate_range (x 1) (x 2));
    (0xc700_0212, "DATA_CREATE_RANGE", fun x _ -> data_create_range (x 1) (x 2) (x 3) (x 4) (x 6));
    (0xc700_0213, "DATA_CREATE_UNKNOWN_RANGE",
     fun x _ -> data_create_unknown_range (x 1) (x 2) (x 3) (x 4));
    (0xc700_0214, "DATA_DESTROY_RANGE", fun x _ -> data_destroy_range (x 1) (x 2) (x 3));
    (0xc700_0220, "PAGE_OUT", page_out);
    (0xc700_0221, "PAGE_IN", fun x _ -> call (PAGE_IN (x 1, x 2, x 3, x 4, [ x 5; x 6 ])));
    (0xc700_0240, "GRANT_CONNECT", fun x _ -> call (GRANT_CONNECT (x 1, x 2, x 3, x 4)));
    (0xc700_0241, "GRANT_BREAK", fun x _ -> call (GRANT_BREAK (x 1, x 2)));
  ]

(* A fetch, or a load or a store of one word, with the register that the syndrome names. *)
let access ipa esr =
  let at = Z.div (Z.rem ipa (z 4096)) (z 8) and register = Z.rem (field esr (z 16) (z 5)) (z 31) in
  let copy from into = Access (ipa, esr, (fun p -> [ p from ]), fun l p -> write p into l) in
  if Z.equal (field esr (z 26) (z 6)) (z 0x20) then Access (ipa, esr, (fun _ -> []), fun _ p -> p)
  else if bit esr (z 6) then copy register at
  else copy at register

let initiator word = if Z.equal word Z.zero then Cpu else Device
let of_rec x instruction = take (Step (x 0, instruction))

(* All other steps, by the numbers that `Step::words` gives them. *)
let others =
  [
    (1, "a read", fun x _ -> take (Read (initiator (x 1), x 0)));
    (2, "a write", fun x words -> take (Write (initiator (x 1), x 0, fun _ -> changed zeros words)));
    (3, "a computation", fun x words -> of_rec x (Compute (fun regs -> changed regs words)));
    (4, "an access", fun x _ -> of_rec x (access (x 1) (x 2)));
    (5, "a realm's call", fun x oracle -> of_rec x (Smc oracle));
    (6, "a wait", fun x _ -> of_rec x (Wait (x 1)));
    (7, "a signal", fun x _ -> of_rec x (Signal (x 1)));
    (8, "an interrupt", fun x _ -> of_rec x Interrupted);
  ]

let () = List.iter (fun (_, name, _) -> Coverage.declare name) (commands @ others)

(* [None] for a call of the host's that the model does not have. *)
let perform step oracle s =
  let kind = Z.to_int (List.hd step) and x i = word step (z (i + 1)) in
  let number, table = if kind = 0 then (Z.to_int (x 0), commands) else (kind, others) in
  List.find_opt (fun (n, _, _) -> Int.equal n number) table
  |> Option.map (fun (_, name, act) ->
      Coverage.enter name;
      act x oracle s)

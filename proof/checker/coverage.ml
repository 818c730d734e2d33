(* Counts the ways that each named decision of the model has gone, apart for each kind of step. *)

type decision = { mutable held : int; mutable failed : int }
type kind = { mutable taken : int; decisions : (string, decision) Hashtbl.t }

let kinds : (string, kind) Hashtbl.t = Hashtbl.create 64
let new_kind () = { taken = 0; decisions = Hashtbl.create 32 }
let current = ref (new_kind ())

let find_or_add table name make =
  try Hashtbl.find table name
  with Not_found ->
    let value = make () in
    Hashtbl.add table name value;
    value

(* A kind of step that has to be taken. *)
let declare name = ignore (find_or_add kinds name new_kind)

let enter name =
  current := find_or_add kinds name new_kind;
  !current.taken <- !current.taken + 1

(* A name in capitals picks one of a realm's calls, whose decisions follow. *)
let branch name holds =
  let counts = find_or_add !current.decisions name (fun () -> { held = 0; failed = 0 }) in
  if holds then counts.held <- counts.held + 1 else counts.failed <- counts.failed + 1;
  if holds && name.[0] >= 'A' && name.[0] <= 'Z' then enter name;
  holds

let each_decision f =
  List.of_seq (Hashtbl.to_seq kinds)
  |> List.concat_map (fun (step, kind) ->
      List.concat_map (f step) (List.of_seq (Hashtbl.to_seq kind.decisions)))

(* Both ways of each decision that came up, and how often each was taken. The rarest are first. *)
let ways () =
  List.sort compare
    (each_decision (fun step (name, { held; failed }) ->
         [ (held, step ^ ": " ^ name); (failed, step ^ ": not " ^ name) ]))

(* The ways and the kinds of step that were never taken, and those of [names] that never came up. *)
let missed names =
  let met = each_decision (fun _ (name, _) -> [ name ]) in
  let came_up part =
    List.exists (fun name -> String.(starts_with ~prefix:part name || ends_with ~suffix:part name)) met
  in
  let steps = List.of_seq (Seq.map (fun (step, kind) -> (kind.taken, step)) (Hashtbl.to_seq kinds)) in
  List.filter_map (fun (count, name) -> if count = 0 then Some name else None) (steps @ ways ())
  @ List.filter (fun name -> not (came_up name)) names

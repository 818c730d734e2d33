(* A granule of the model, in the words in which `tie/src/state.rs` describes the monitor's. *)

open Model

let z = Z.of_int
let flag b = z (Bool.to_int b)
let first_granule = 0x40000
let sparse page = List.concat_map (fun (index, value) -> [ z index; value ]) (Store.changes page)

(* The stage 2 descriptor that has to store an entry, bit for bit. *)
let descriptor ~is_page ~lpa2 entry =
  let address g = Z.to_int g lsl 12 and ripas s = Z.to_int (ripas_code s) lsl 4 in
  let leaf = 0x401 lor if is_page then 2 else 0 and execute_never = 1 lsl 54 in
  let readable g = address g lor leaf lor 0x58 lor if lpa2 then 0 else 0x300 in
  let granted g writable =
    readable g lor (1 lsl 57) lor execute_never lor if writable then 0x80 else 0
  in
  match entry with
  | Table g -> address g lor 3
  | Assigned (g, Ram) -> readable g lor 0x80
  | Assigned (g, s) -> address g lor 4 lor ripas s
  | Lent (g, _) -> granted g true
  | Borrowed (g, writable, _) -> granted g writable
  | Unassigned s -> ripas s
  | PagedOut version -> ripas Destroyed lor (Z.to_int version lsl 8)
  | UnassignedNs -> 8
  | AssignedNs d ->
    let d = Z.to_int d in
    let shareability = if lpa2 then 0 else if d land 0x18 = 0x18 then 0x300 else 0x200 in
    d lor leaf lor shareability lor execute_never lor (1 lsl 55)

let table (b : books) r h i =
  let entries = b.trees r (Z.pred h) and lpa2 = (b.shapes r).lpa2 and is_page = Z.equal h Z.one in
  List.init 512 (fun k -> z (descriptor ~is_page ~lpa2 (entries (z ((Z.to_int i * 512) + k)))))

let slot (s : slot) =
  let terms = [ s.wish.base; count s; flag s.wish.writable; s.wish.label ] @ s.wish.peer_name in
  match s.state with
  | Free -> [ Z.zero ]
  | Lending | Borrowing -> (slot_code s :: terms) @ [ s.peer; s.peer_slot ]
  | _ -> slot_code s :: terms

let realm (c : control) r =
  let b = c.book and d = c.journal in
  let sh = b.shapes r in
  let stage = match b.stages r with New -> 0 | Active -> 1 | SystemOff -> 2 in
  let consent = match d.consents r with Undecided -> 0 | Withheld -> 1 | Given -> 2 in
  List.concat
    [
      [ z stage; sh.half; sh.height; sh.root; sh.roots; flag sh.lpa2; flag sh.sve; sh.vmid ];
      [ b.live_recs r; d.created_recs r; z consent; b.last_version r ];
      words sh.config Z.zero (z 2);
      words sh.config (z 64) (z 8);
      (if stage = 0 then List.init 4 (fun _ -> Z.zero) else d.names r);
      List.concat (List.init 16 (fun k -> slot (b.slots r (z k))));
    ]

let rec_ (a : activity) (id : identity) =
  let request =
    match a.pending with
    | Nothing -> [ z 0 ]
    | CpuOn _ | Affinity _ -> [ z 1 ]
    | HostCall _ -> [ z 2 ]
    | RipasChange (from, top, s, destroyed) -> [ z 3; from; top; ripas_code s; flag destroyed ]
    | Emulatable esr -> [ z 4; esr ]
    | Unemulatable esr -> [ z 5; esr ]
  in
  [ id.owner; id.vcpu; id.mpidr; flag a.runnable; flag (a.running <> None) ] @ request @ id.others

(* Nothing can read what a delegated granule holds, so the two sides may differ in that. *)
let granule (s : machine) g =
  let b = s.ctl.book in
  let state, content =
    match b.use g with
    | Undelegated -> (0, sparse (s.memory g))
    | Delegated -> (1, [])
    | Rd -> (2, realm s.ctl g)
    | Rec id -> (3, rec_ (s.ctl.journal.activities g) id)
    | Regs _ -> (4, sparse (s.memory g))
    | Aux _ -> (4, [])
    | Rtt (r, h, i) -> (5, table b r h i)
    | Data _ -> (6, sparse (s.memory g))
  in
  z state :: flag (b.gpt g) :: content

let vmids (s : machine) = List.map (fun (vmid, _) -> z vmid) (Store.changes s.ctl.journal.vmids)

(* True only if all that [granule] reads is the very same in both. *)
let is_unchanged (s : machine) (s' : machine) g =
  let b = s.ctl.book and b' = s'.ctl.book and d = s.ctl.journal and d' = s'.ctl.journal in
  let same store store' = store == store' || store g == store' g in
  same b.use b'.use && same b.gpt b'.gpt && same s.memory s'.memory
  &&
  match b.use g with
  | Rd ->
    same b.shapes b'.shapes && same b.stages b'.stages && same b.live_recs b'.live_recs
    && same b.last_version b'.last_version && same b.slots b'.slots && same d.names d'.names
    && same d.consents d'.consents && same d.created_recs d'.created_recs
  | Rec _ -> same d.activities d'.activities
  | Rtt (r, h, _) -> b.trees r (Z.pred h) == b'.trees r (Z.pred h) && b.shapes r == b'.shapes r
  | _ -> true

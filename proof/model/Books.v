(** The monitor's records of who has which memory, and every way in which they change. *)

From Redoubt Require Export Tables.

(** What never changes about a REC. [vcpu] is the granule with its registers. *)
Record identity := { owner : N; vcpu : N; others : list N; mpidr : N }.

(** A granule's state. The code has one state for [Regs] and [Aux], and does not keep the
    arguments of the last four. They serve the proof, and no command reads them. *)
Inductive usage :=
| Undelegated
| Delegated
| Rd
| Rec (id : identity)
| Regs (realm rec : N)
| Aux (rec : N)
| Rtt (realm h i : N)
| Data (realm p : N).

(** What never changes about a realm. Pages below [half] are protected. *)
Record shape := {
  half : N; height : N; root : N; roots : N;
  lpa2 : bool; sve : bool; vmid : N;
  config : page (* What [RSI_REALM_CONFIG] writes. *)
}.

Inductive stage := New | Active | SystemOff.

Inductive slot_state := Free | Offered | Accepted | Lending | Borrowing | Ended.

(** What a realm says of a grant. *)
Record terms := { base : N; pages : positive; writable : bool; label : N; peer_name : list N }.
Record slot := { state : slot_state; wish : terms; peer : N; peer_slot : N }.

Definition first_page s := base (wish s).
Definition count s := N.pos (pages (wish s)).
Definition is_connected s := match state s with Lending | Borrowing => true | _ => false end.
Definition link s st r k := {| state := st; wish := wish s; peer := r; peer_slot := k |}.
Definition unlink s (free : bool) := link s (if free then Free else Ended) (peer s) (peer_slot s).
Definition free_slot := Build_slot Free (Build_terms 0 1 false 0 []) 0 0.

(** Realms and RECs go by the numbers of their granules. *)
Record books := {
  ram : N; (* How many granules the machine has. *)
  use : store usage;
  gpt : store bool; (* True for the Realm physical address space. *)
  shapes : store shape;
  stages : store stage;
  trees : store tree;
  live_recs : store N;
  last_version : store N;
  slots : store (store slot)
}.

Definition first_books (granules : N) := {|
  ram := granules; use := all Undelegated; gpt := all false;
  shapes := all (Build_shape 0 0 0 0 false false 0 zeros); stages := all New; trees := all bare;
  live_recs := all 0; last_version := all 0; slots := all (all free_slot)
|}.

Definition in_ram b g := within 0x40000 (ram b) g.
Definition is_hosts b g := in_ram b g && negb (gpt b g).
Definition entry_at b r p := view (trees b r) p.
Definition identity_of b g := match use b g with Rec id => id | _ => Build_identity 0 0 [] 0 end.

Inductive change :=
| Keep
| Delegate (g : N)
| Undelegate (g : N)
| NewRealm (r : N) (sh : shape)
| EndRealm (r : N)
| Advance (r : N) (st : stage)
| NewRec (g : N) (id : identity) (registers : page)
| EndRec (g : N) (id : identity)
| AddTable (r h i g : N)
| DropTable (r h i g : N) (e : entry)
| Relabel (r h first count : N) (f : entry -> entry)
| AddPage (r p g : N) (s : ripas) (content : page)
| DropPage (r p g : N) (s : ripas)
| PageOut (r p g : N)
| PageIn (r p g version : N)
| SpendVersion (r : N)
| SetSlot (r k : N) (s : slot)
| Connect (lender k borrower j : N)
| Disconnect (lender k borrower j : N) (free_lender free_borrower : bool).

Definition use_after b ch :=
  let u := use b in
  match ch with
  | Delegate g | DropTable _ _ _ g _ | DropPage _ _ g _ | PageOut _ _ g => set u g Delegated
  | Undelegate g => set u g Undelegated
  | NewRealm r sh =>
      set (fill u (root sh) (roots sh) (fun g => Rtt r (height sh + 1) (g - root sh))) r Rd
  | EndRealm r =>
      set (fill u (root (shapes b r)) (roots (shapes b r)) (fun _ => Delegated)) r Delegated
  | NewRec g id _ =>
      set (set (set_each u (others id) (Aux g)) (vcpu id) (Regs (owner id) g)) g (Rec id)
  | EndRec g id => set (set (set_each u (others id) Delegated) (vcpu id) Delegated) g Delegated
  | AddTable r h i g => set u g (Rtt r h i)
  | AddPage r p g _ _ | PageIn r p g _ => set u g (Data r p)
  | _ => u
  end.

Definition first_tree sh : tree :=
  let h := height sh in
  let blank i := if i * span h <? half sh then Unassigned Empty else UnassignedNs in
  put (put bare h 0 (roots sh * 512) blank) (h + 1) 0 (roots sh) (fun j => Table (root sh + j)).

Definition unfolded (t : tree) (h i g : N) : tree :=
  let parts j := part (t h i) (j mod 512 * span (h - 1)) in
  set2 (put t (h - 1) (i * 512) 512 parts) h i (Table g).

Definition put_pages (ts : store tree) r first count f := set ts r (put (ts r) 0 first count f).

Definition trees_after b ch :=
  let ts := trees b in
  let put_page r p e := put_pages ts r p 1 (fun _ => e) in
  match ch with
  | NewRealm r sh => set ts r (first_tree sh)
  | EndRealm r => set ts r bare
  | AddTable r h i g => set ts r (unfolded (ts r) h i g)
  | DropTable r h i _ e => set ts r (set2 (ts r) h i e)
  | Relabel r h first count f => set ts r (put (ts r) h first count (fun i => f (ts r h i)))
  | AddPage r p g s _ => put_page r p (Assigned g s)
  | DropPage r p _ s => put_page r p (Unassigned s)
  | PageOut r p _ => put_page r p (PagedOut (last_version b r + 1))
  | PageIn r p g _ => put_page r p (Assigned g Ram)
  | Connect r k r' j =>
      let s := slots b r k in
      let to := first_page (slots b r' j) in
      let lent p := granule_of (ts r 0 p) in
      put_pages (put_pages ts r (first_page s) (count s) (fun p => Lent (lent p) k)) r' to (count s)
        (fun p => Borrowed (lent (first_page s + (p - to))) (writable (wish s)) j)
  | Disconnect r k r' j _ _ =>
      let s := slots b r k in
      let returned p := Assigned (granule_of (ts r 0 p)) Ram in
      put_pages (put_pages ts r (first_page s) (count s) returned)
        r' (first_page (slots b r' j)) (count s) (fun _ => Unassigned Empty)
  | _ => ts
  end.

Definition slots_after b ch :=
  let ss := slots b in
  match ch with
  | NewRealm r _ => set ss r (all free_slot)
  | SetSlot r k s => set2 ss r k s
  | Connect r k r' j =>
      set2 (set2 ss r k (link (ss r k) Lending r' j)) r' j (link (ss r' j) Borrowing r k)
  | Disconnect r k r' j free free' =>
      set2 (set2 ss r k (unlink (ss r k) free)) r' j (unlink (ss r' j) free')
  | _ => ss
  end.

Definition after b ch := {|
  ram := ram b;
  use := use_after b ch;
  gpt :=
    match ch with
    | Delegate g => set (gpt b) g true
    | Undelegate g => set (gpt b) g false
    | _ => gpt b
    end;
  shapes := match ch with NewRealm r sh => set (shapes b) r sh | _ => shapes b end;
  stages :=
    match ch with
    | NewRealm r _ => set (stages b) r New
    | Advance r st => set (stages b) r st
    | _ => stages b
    end;
  trees := trees_after b ch;
  live_recs :=
    match ch with
    | NewRec _ id _ => set (live_recs b) (owner id) (live_recs b (owner id) + 1)
    | EndRec _ id => set (live_recs b) (owner id) (live_recs b (owner id) - 1)
    | _ => live_recs b
    end;
  last_version :=
    match ch with
    | NewRealm r _ => set (last_version b) r 0
    | PageOut r _ _ | SpendVersion r => set (last_version b) r (last_version b r + 1)
    | _ => last_version b
    end;
  slots := slots_after b ch
|}.

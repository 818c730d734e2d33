(** The ideal secure machine.

    Each realm has a memory of its own, by address, and each of its RECs has registers of its own.
    There are no granules to share, reuse or wipe, and paging moves nothing. The monitor decides as
    it does on the real machine, and data crosses only as [locate] and [lawful] allow. *)

From Redoubt Require Export Machine.

Inductive location := Host (g : N) | Private (r p : N) | Context (r rec : N).

Definition location_eq_dec (l l' : location) : {l = l'} + {l <> l'}.
Proof. decide equality; apply N.eq_dec. Defined.

Definition belongs_to (r : N) l :=
  match l with Host _ => false | Private r' _ | Context r' _ => r' =? r end.

(** A realm's address means its own page, with two exceptions:
    - an unprotected address can mean a page of the host's;
    - an address that it has accepted a grant at means the lender's page. *)
Definition locate_page (b : books) r p (is_write : bool) :=
  match entry_at b r p with
  | Assigned _ Ram | Lent _ _ => Some (Private r p)
  | AssignedNs d =>
      if p <? half (shapes b r) then None else option_map Host (shared_granule b d is_write)
  | Borrowed _ _ j =>
      let acceptance := slots b r j in
      let offer := slots b (peer acceptance) (peer_slot acceptance) in
      match state acceptance, state offer with
      | Borrowing, Lending =>
          if is_write && negb (writable (wish offer)) then None
          else Some (Private (peer acceptance) (first_page offer + (p - first_page acceptance)))
      | _, _ => None
      end
  | _ => None
  end.

Definition locate (b : books) x :=
  match x with
  | HostPage g => if is_hosts b g then Some (Host g) else None
  | Registers rec => match use b rec with Rec id => Some (Context (owner id) rec) | _ => None end
  | Memory rec p is_write =>
      match use b rec with Rec id => locate_page b (owner id) p is_write | _ => None end
  end.

Definition actor a := match a with Step rec _ => Some rec | _ => None end.

Definition awaits_answer q :=
  match q with CpuOn _ _ _ | Affinity _ | HostCall _ | RipasChange _ _ _ _ => True | _ => False end.

(** Who may cause a flow. Only a REC's own step moves data out of its registers or its realm's
    memory. The host puts data there only in answer to a request that is pending. *)
Definition lawful (c : control) (who : option N) fl :=
  match fl with
  | Writes _ _ => True
  | Computes rec _ | Loads rec _ _ _ | Stores rec _ _ _
  | ShowsRegister rec _ _ _ | ShowsHostCall rec _ _ => who = Some rec
  | Answered rec l => who = Some rec \/ awaits_answer (request_of c rec) /\ size l <= 4
  | Emulated rec esr _ => request_of c rec = Emulatable esr
  | Receives rec address offset l =>
      who = Some rec \/ request_of c rec = HostCall address /\ offset = 1 /\ size l = 31
  | Started rec entry context =>
      runnable (activities c rec) = false /\
      exists caller id, use c caller = Rec id /\ owner id = owner (identity_of c rec) /\
        request_of c caller = CpuOn (mpidr (identity_of c rec)) entry context
  end.

Definition contents := location -> page.
Record ideal := { ictl :> control; holds : contents }.

Definition assign (d : contents) l v : contents := fun x => if location_eq_dec x l then v else d x.

Definition icarry (b : books) (d : contents) fl : contents :=
  let mv := move_of fl in
  match locate b (source mv), locate b (target mv) with
  | Some from, Some to => assign d to (placed mv (taken mv (d from)) (d to))
  | _, _ => d
  end.

(** New memory and new registers hold zeros or what the host gave. A realm's data ends with it. *)
Definition contents_after (d : contents) ch : contents :=
  match ch with
  | Undelegate g => assign d (Host g) zeros
  | AddPage r p _ _ content => assign d (Private r p) content
  | NewRec rec id registers => assign d (Context (owner id) rec) registers
  | EndRealm r => fun l => if belongs_to r l then zeros else d l
  | _ => d
  end.

Definition ifetch (i : ideal) (x : option operand) : page :=
  match x with
  | Some x => match locate i x with Some l => holds i l | None => zeros end
  | None => zeros
  end.

Definition ihost_input (i : ideal) a := ifetch i (page_read a).
Definition icall_input (i : ideal) a := call_in (ifetch i (call_read i a)).
Definition idecision (i : ideal) a := decide i a (ihost_input i a) (icall_input i a).

Definition iapply (i : ideal) o :=
  {| ictl := control_after i o;
     holds := contents_after (fold_left (icarry i) (flows o) (holds i)) (does o) |}.

Definition istep i a := iapply i (idecision i a).
Definition iobserve i a : observation := (ihost_input i a, icall_input i a, says (idecision i a)).

(** The ideal machine has no step with an unlawful flow. *)
Inductive ideal_run : ideal -> list action -> list observation -> ideal -> Prop :=
| ideal_stop i : ideal_run i [] [] i
| ideal_step (i : ideal) a actions seen i' :
    Forall (lawful i (actor a)) (flows (idecision i a)) ->
    ideal_run (istep i a) actions seen i' ->
    ideal_run i (a :: actions) (iobserve i a :: seen) i'.

Definition iboot granules (content : store page) :=
  Build_ideal (first_control granules) (fun l => match l with Host g => content g | _ => zeros end).

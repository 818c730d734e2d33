(** The terms in which [Theorems.v] speaks. *)

From Redoubt Require Export Ideal.

(** * Invariants *)

Definition owned e := match e with Assigned g _ | Lent g _ => Some g | _ => None end.
Definition slot_of e := match e with Lent _ k | Borrowed _ _ k => Some k | _ => None end.
Definition covers s p := first_page s <= p < first_page s + count s.
Definition owns (b : books) r rec := exists id, use b rec = Rec id /\ owner id = r.

(** The step is one of realm [r]'s own. *)
Definition acts_for (b : books) (who : option N) r := exists rec, who = Some rec /\ owns b r rec.

(** Whether a slot is for lending, or for borrowing. *)
Definition lends s :=
  match state s with Offered | Lending => Some true | Accepted | Borrowing => Some false | _ => None end.

(** Slot [k] of realm [r] lends its pages to slot [j] of another realm, on terms that both gave. *)
Record connects (b : books) r k r' j : Prop := {
  two_realms : r <> r';
  lender_slot :
    state (slots b r k) = Lending /\ peer (slots b r k) = r' /\ peer_slot (slots b r k) = j;
  borrower_slot :
    state (slots b r' j) = Borrowing /\ peer (slots b r' j) = r /\ peer_slot (slots b r' j) = k;
  same_count : count (slots b r' j) = count (slots b r k);
  same_access : writable (wish (slots b r' j)) = writable (wish (slots b r k));
  same_pages : forall n, n < count (slots b r k) -> exists g,
    entry_at b r (first_page (slots b r k) + n) = Lent g k /\
    entry_at b r' (first_page (slots b r' j) + n) = Borrowed g (writable (wish (slots b r k))) j
}.

(** Realm [r] lends its page [p] to realm [r'], which has it at [p'] and may make this access. *)
Definition lent_to (b : books) r p r' p' is_write := exists k j,
  connects b r k r' j /\ covers (slots b r k) p /\ covers (slots b r' j) p' /\
  (is_write = true -> writable (wish (slots b r k)) = true).

(** What granule [g] may hold when the step [a] takes it out of [Delegated]: zeros, what the host
    has just supplied, or the very page that this realm had at this address when it was paged out. *)
Definition is_fresh (s : machine) a g :=
  let content := memory (step s a) g in
  let host := host_input s a in
  match use (step s a) g with
  | Data r p =>
      content = zeros \/ content = host \/
      exists version, entry_at s r p = PagedOut version /\ content = vault s r version
  | Regs _ _ => content = reset (host 64) (words host 96 8)
  | _ => content = zeros
  end.

(** * Simulation *)

(** What a granule stands for on the ideal machine. *)
Definition stands_for (b : books) g :=
  match use b g with
  | Undelegated => Some (Host g)
  | Data r p => Some (Private r p)
  | Regs r rec => Some (Context r rec)
  | _ => None
  end.

Definition represents (b : books) (m : store page) (v : store (store page)) (d : contents) :=
  (forall g l, stands_for b g = Some l -> m g = d l) /\
  (forall r p version, entry_at b r p = PagedOut version -> v r version = d (Private r p)).

Definition simulates (s : machine) (i : ideal) :=
  ctl s = ictl i /\ represents s (memory s) (vault s) (holds i).

(** * Confidentiality *)

(** Two machines that may differ in anything that realm [r] holds, in memory, in registers or paged
    out, and in whatever was left in granules that hold nobody's data. *)
Definition differ_only_in (r : N) (s s' : machine) :=
  ctl s = ctl s' /\
  (forall g l, stands_for s g = Some l -> belongs_to r l = false -> memory s g = memory s' g) /\
  (forall r' version, r' <> r -> vault s r' version = vault s' r' version).

(** The realm whose secrets count, until it is destroyed. The next one at its address is a stranger. *)
Definition victim := option N.
Definition victim_after (v : victim) ch : victim :=
  match ch, v with EndRealm r', Some r => if r' =? r then None else v | _, _ => v end.
Definition hides (v : victim) l := match v with Some r => belongs_to r l | None => false end.
Definition is_secret v b x := match locate b x with Some l => hides v l | None => false end.

(** The words that flows take from the victim's data to anyone else's. *)
Fixpoint let_out v (b : books) (m : store page) (fls : list flow) : list (list N) :=
  match fls with
  | [] => []
  | fl :: rest =>
      let mv := move_of fl in
      match physical b (source mv), physical b (target mv) with
      | Some from, Some _ =>
          if is_secret v b (source mv) && negb (is_secret v b (target mv))
          then taken mv (m from) else []
      | _, _ => []
      end :: let_out v b (carry b m fl) rest
  end.

Definition shown_words v (s : machine) a := let_out v s (memory s) (flows (decision s a)).

(** The number and the arguments of a call that the victim makes. *)
Definition shown_call v (s : machine) a :=
  if match call_read s a with Some x => is_secret v s x | None => false end
  then call_input s a else [].

(** All that the victim declassifies in a run. *)
Fixpoint declassified v (s : machine) actions :=
  match actions with
  | [] => []
  | a :: rest =>
      (shown_call v s a, shown_words v s a)
      :: declassified (victim_after v (does (decision s a))) (step s a) rest
  end.

(** It has neither a grant nor the offer of one. *)
Definition lends_nothing (b : books) r := forall k, lends (slots b r k) <> Some true.

(** Realm [r] takes none of these steps. *)
Fixpoint rests (r : N) (s : machine) actions :=
  match actions with
  | [] => True
  | a :: rest => ~ acts_for s (actor a) r /\ rests r (step s a) rest
  end.

(** * Integrity *)

(** The host has taken the page for good, and the realm stops at it. *)
Definition lost e := has_ripas Destroyed e && negb (is_paged_out e).

(** Page [p] of realm [r] holds [v], in RAM or paged out, unless it is lost. *)
Definition intact (s : machine) r p (v : page) :=
  match entry_at s r p with
  | Assigned g Ram | Lent g _ => memory s g = v
  | PagedOut version => vault s r version = v
  | e => lost e = true
  end.

(** A host call has its answer there, or a RIPAS change gives the page up. *)
Definition asks_to_change q p :=
  match q with
  | HostCall address => address / 4096 = p
  | RipasChange from top s change_destroyed =>
      from <= p * 4096 < top /\ (s <> Ram \/ change_destroyed = true)
  | _ => False
  end.

(** The realm lets others change the page. *)
Definition waives (c : control) r p :=
  stages c r = New \/
  (exists rec, owns c r rec /\ asks_to_change (request_of c rec) p) \/
  (exists k, lends (slots c r k) = Some true /\ writable (wish (slots c r k)) = true /\
             covers (slots c r k) p).

(** Realm [r] is not destroyed in these steps. *)
Fixpoint outlasts (r : N) (s : machine) actions :=
  match actions with
  | [] => True
  | a :: rest => use (step s a) r = Rd /\ outlasts r (step s a) rest
  end.

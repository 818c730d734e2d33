(** Failure conditions that several calls have. Arguments are in bytes, as in registers. *)

From Redoubt Require Export Outcome.

Definition granule (b : books) (name state : string) (pa : N) (wanted : N -> bool) :=
  when INPUT (append name "_align") (misaligned pa 4096) >>
  when INPUT (append name "_bound") (negb (in_ram b (pa / 4096))) >>
  when INPUT (append name state) (negb (wanted (pa / 4096))).

Definition hosts b name pa := granule b name "_pas" pa (is_hosts b).
Definition undelegated b name pa :=
  granule b name "_state" pa (fun g => match use b g with Undelegated => true | _ => false end).
Definition delegated b name pa :=
  granule b name "_state" pa (fun g => match use b g with Delegated => true | _ => false end).
Definition a_realm b pa :=
  granule b "rd" "_state" pa (fun g => match use b g with Rd => true | _ => false end).
Definition a_rec b name state pa :=
  granule b name state pa (fun g => match use b g with Rec _ => true | _ => false end).

Fixpoint each (check : N -> option refusal) (l : list N) :=
  match l with [] => None | x :: l => check x >> each check l end.

Fixpoint repeats (l : list N) := match l with [] => false | x :: l => member x l || repeats l end.

(** One delegated granule and a sorted [group] of others, which are locked by rising address. *)
Definition delegated_group b name one group_name group alias :=
  when INPUT alias (member one group || repeats group) >>
  each (delegated b group_name) (filter (fun pa => pa <? one) group) >>
  delegated b name one >>
  each (delegated b group_name) (filter (fun pa => negb (pa <? one)) group).

(** Two checks that lock granules, in the order of their addresses. *)
Definition in_order (pa pa' : N) (check check' : option refusal) :=
  when INPUT "alias" (pa =? pa') >>
  if branch "in order" (pa <? pa') then check >> check' else check' >> check.

Definition is_new b r :=
  when REALM "realm_state" (match stages b r with New => false | _ => true end).

Definition is_stopped (c : control) g :=
  when REC "rec_state" (match running (activities c g) with Some _ => true | None => false end).

Definition is_protected b r ipa := ipa / 4096 <? half (shapes b r).
Definition ends_protected b r top := top <=? half (shapes b r) * 4096.

Definition a_page b r ipa :=
  when INPUT "ipa_align" (misaligned ipa 4096) >>
  when INPUT "ipa_bound" (negb (is_protected b r ipa)).

(** Levels run from -1 to 3. Any other gets a height that no realm has. *)
Definition height_of level := if level =? minus 1 then 4 else if level <=? 3 then 3 - level else 5.
Definition level_of h := if h =? 4 then minus 1 else 3 - h.

Definition an_entry b r ipa h highest :=
  when INPUT "level_bound" (N.min highest (height (shapes b r)) <? h) >>
  when INPUT "ipa_align" (misaligned ipa (bytes h)) >>
  when INPUT "ipa_bound" (branch "outside" (2 * half (shapes b r) <=? ipa / 4096)).

Definition index ipa h := ipa / 4096 / span h.

Definition walks (t : tree) h i := when (RTT (reached t h i)) "rtt_walk" (negb (present t h i)).
Definition entry_is h wanted := when (RTT h) "rtte_state" (negb wanted).

(** Where a host that is tearing a range down has to look next. *)
Definition top_after (t : tree) ipa h :=
  let h := reached t h (index ipa h) in next_live t h (index ipa h).

Definition has_consented (c : control) r :=
  when NO_CONSENT "consent" (match consents c r with Given => false | _ => true end).

Definition a_slot c r k := has_consented c r >> when INPUT "slot_bound" (16 <=? k).

Definition slot_code s :=
  match state s with
  | Free => 0 | Offered => 1 | Accepted => 2 | Lending => 3 | Borrowing => 4 | Ended => 5
  end.

(** Ends the grant of the connected slot [k] of realm [r]. *)
Definition disconnect b r k (free : bool) :=
  let s := slots b r k in
  if branch "borrows" (slot_code s =? 4) then Disconnect (peer s) (peer_slot s) r k false free
  else Disconnect r k (peer s) (peer_slot s) free false.

Definition AFFINITY := 0xffff_ff0f.
Definition rec_index mpidr := N.land mpidr AFFINITY / 256 * 16 + low 4 mpidr.

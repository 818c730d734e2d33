(** The theorems. [docs/assurance.md] has them in plain words, and says what they leave out.

    [reachable s] means that some sequence of steps, by the host, its devices and any realms, leads
    to [s] from a machine of any size and with any content. To know what the statements mean, read
    [model]. Nothing in [lemmas] has to be trusted. *)

From Redoubt Require Import Confidentiality Integrity RangeRuns.

(** * Invariants *)

(** The host reaches exactly the granules that the monitor takes to be the host's. *)
Theorem states_agree_with_the_gpt : forall s g, reachable s ->
  gpt s g = false <-> use s g = Undelegated.
Proof. intros s g I%reachable_invariant. apply I. Qed.

(** No two pages, of one realm or of two, have the same granule. *)
Theorem a_granule_has_one_owner_and_one_address : forall s g r p r' p', reachable s ->
  owned (entry_at s r p) = Some g -> owned (entry_at s r' p') = Some g ->
  r' = r /\ p' = p /\ use s r = Rd /\ gpt s g = true.
Proof. intros s g r p r' p' I%reachable_invariant. now apply one_owner. Qed.

(** Nor does the hardware translate any other address to it, unless its owner lends it. *)
Theorem only_a_grant_lets_another_address_reach_it : forall s g r p r' p' is_write, reachable s ->
  owned (entry_at s r p) = Some g -> translate s r' p' is_write = Some g ->
  r' = r /\ p' = p \/ lent_to s r p r' p' is_write.
Proof. intros s g r p r' p' is_write I%reachable_invariant. now apply one_address. Qed.

(** Others can end a realm's grant, or connect it to the realm that it has named, and no more. *)
Theorem only_a_realm_makes_its_grants : forall s a r k side, reachable s ->
  ~ acts_for s (actor a) r ->
  let before := slots s r k in
  let now := slots (step s a) r k in
  lends now = Some side ->
  lends before = Some side /\ wish now = wish before /\
  (is_connected before = false -> is_connected now = true ->
   peer_name (wish before) = names s (peer now)).
Proof.
  intros s a r k side I%reachable_invariant W before now L.
  destruct (decision_sound s a I) as [A _ _ _].
  destruct (slots_keep_their_terms s _ _ r k side A W L) as [Side Terms].
  split; [exact Side|split; [exact Terms|exact (connection_is_by_name s _ _ r k A)]].
Qed.

(** A table hangs from exactly one entry, of a realm that exists. *)
Theorem a_table_has_one_place : forall s g r h i, reachable s ->
  (use s g = Rtt r h i <-> trees s r h i = Table g) /\ (use s g = Rtt r h i -> use s r = Rd).
Proof.
  intros s g r h i I%reachable_invariant. split; [apply (table_use s I)|].
  now intros E%(table_use s I)%(table_realm s I).
Qed.

(** A REC's realm exists, and its auxiliary granules are its own. *)
Theorem a_rec_has_its_granules_and_its_realm : forall s rec id, reachable s -> use s rec = Rec id ->
  use s (owner id) = Rd /\ use s (vcpu id) = Regs (owner id) rec /\
  forall g, In g (others id) -> use s g = Aux rec.
Proof. intros s rec id I%reachable_invariant. apply (rec_parts s I). Qed.

(** A realm's RECs are the only things that the monitor counts. *)
Theorem counts_are_right : forall s r, reachable s ->
  exists recs, NoDup recs /\ live_recs s r = size recs /\ forall g, In g recs <-> owns s r g.
Proof. intros s r I%reachable_invariant. apply I. Qed.

(** From one use to another, a granule passes through [Delegated], and leaves it overwritten. *)
Theorem a_granule_is_wiped_before_it_changes_hands : forall s a g, reachable s ->
  use (step s a) g = use s g \/
  use (step s a) g = Delegated \/
  use s g = Delegated /\ is_fresh s a g.
Proof. intros s a g I%reachable_invariant. now apply changes_hands. Qed.

(** * Simulation *)

(** The ideal machine can take any steps that the real one takes, with lawful flows only. Everyone
    sees the same on both, and they end with the same data. *)
Theorem the_model_simulates_the_ideal_machine : forall granules content actions,
  let s := boot granules content in
  exists i, ideal_run (iboot granules content) actions (observations s actions) i /\
    simulates (run s actions) i.
Proof. intros. apply run_simulates; [apply first_invariant|apply boot_simulates]. Qed.

(** * Confidentiality *)

(** Change anything that a realm holds. As long as it declassifies the same, everyone sees the same. *)
Theorem confidentiality : forall r s s' actions, reachable s -> differ_only_in r s s' ->
  declassified (Some r) s actions = declassified (Some r) s' actions ->
  observations s actions = observations s' actions.
Proof.
  intros r s s' actions I%reachable_invariant D. now apply noninterference, differing_are_alike.
Qed.

(** Nobody declassifies for it. While it neither runs nor lends, no step shows anything of it:
    neither paging it, nor destroying it, nor using its granules again. *)
Theorem a_resting_realm_shows_nothing : forall r s s' actions, reachable s ->
  differ_only_in r s s' -> lends_nothing s r -> rests r s actions ->
  observations s actions = observations s' actions.
Proof.
  intros r s s' actions I%reachable_invariant D.
  apply (nothing_shown r actions (Some r)); [now right|now apply differing_are_alike].
Qed.

(** * Integrity *)

(** Between a realm's own steps, a private page stays as it is or is lost for good. *)
Theorem integrity_of_memory : forall s actions r p v, reachable s ->
  use s r = Rd -> p < half (shapes s r) -> ~ waives s r p ->
  rests r s actions -> outlasts r s actions ->
  intact s r p v -> intact (run s actions) r p v.
Proof. intros s actions r p v I%reachable_invariant ? ? ? ? ?. now apply run_keeps_page. Qed.

(** So a load finds that content, or none. *)
Theorem a_load_finds_what_is_intact : forall (s : machine) r p v g,
  intact s r p v -> translate s r p false = Some g -> memory s g = v.
Proof.
  intros s r p v g. unfold intact, translate.
  destruct (entry_at s r p) as [| |? []| | | | |]; try discriminate; now intros ? [= <-].
Qed.

(** Nobody else changes the registers of a REC that is on, and that awaits no answer. *)
Theorem integrity_of_registers : forall s a rec id, reachable s -> use s rec = Rec id ->
  actor a <> Some rec -> request_of s rec = Nothing -> runnable (activities s rec) = true ->
  memory (step s a) (vcpu id) = memory s (vcpu id).
Proof. intros s a rec id I%reachable_invariant. now apply step_keeps_registers. Qed.

(** * Ranges *)

(** So all of the above holds with the ultracalls for ranges too. *)
Theorem a_range_is_a_run_of_standard_commands : forall command address count most s,
  exists commands, fst (range command address count most s) = run s (map Call commands).
Proof. exact range_runs. Qed.

(** What is known once a check has passed, and what makes a decision sound. *)

From Redoubt Require Export Invariant.

(** Only a REC's own step makes it ask for more. *)
Definition honest (c : control) (who : option N) n :=
  match n with
  | Activity g a => who = Some g \/ forall p, asks_to_change (pending a) p -> asks_to_change (request_of c g) p
  | _ => True
  end.

Definition from_host (host : page) ch :=
  match ch with
  | AddPage _ _ _ _ content => content = zeros \/ content = host
  | NewRec _ _ registers => registers = reset (host 64) (words host 96 8)
  | _ => True
  end.

Record sound (c : control) who host o : Prop := {
  change_allowed : allowed c who (does o);
  flows_lawful : Forall (lawful c who) (flows o);
  notes_honest : Forall (honest c who) (notes o);
  content_from_host : from_host host (does o)
}.

Lemma sound_only c who host reply : sound c who host (only reply).
Proof. repeat constructor. Qed.

Lemma both_pass (a b : option refusal) : (a >> b) = None -> a = None /\ b = None.
Proof. now destruct a. Qed.

Lemma when_passes status name holds : when status name holds = None -> holds = false.
Proof. now destruct holds. Qed.

Lemma granule_passes b name state pa wanted :
  granule b name state pa wanted = None -> misaligned pa 4096 = false /\ wanted (pa / 4096) = true.
Proof.
  unfold granule. intros [A%when_passes [_ W%when_passes%negb_false_iff]%both_pass]%both_pass. auto.
Qed.

Lemma undelegated_passes b name pa : undelegated b name pa = None -> use b (pa / 4096) = Undelegated.
Proof. intros [_ H]%granule_passes. now destruct (use b _). Qed.

Lemma delegated_passes b name pa : delegated b name pa = None -> use b (pa / 4096) = Delegated.
Proof. intros [_ H]%granule_passes. now destruct (use b _). Qed.

Lemma a_realm_passes b pa : a_realm b pa = None -> use b (pa / 4096) = Rd.
Proof. intros [_ H]%granule_passes. now destruct (use b _). Qed.

Lemma a_rec_passes b name state pa :
  a_rec b name state pa = None -> use b (pa / 4096) = Rec (identity_of b (pa / 4096)).
Proof. intros [_ H]%granule_passes. unfold identity_of. now destruct (use b _). Qed.

Lemma is_new_passes b r : is_new b r = None -> stages b r = New.
Proof. intros H%when_passes. now destruct (stages b r). Qed.

Lemma an_entry_passes b r ipa h highest :
  an_entry b r ipa h highest = None -> h <= height (shapes b r) /\ misaligned ipa (bytes h) = false.
Proof.
  unfold an_entry. intros [[_ L]%when_passes%N.ltb_ge%N.min_glb_iff [A%when_passes _]%both_pass]%both_pass. auto.
Qed.

Lemma walks_passes t h i : walks t h i = None -> present t h i = true.
Proof. now intros H%when_passes%negb_false_iff. Qed.

Lemma entry_is_passes h wanted : entry_is h wanted = None -> wanted = true.
Proof. now intros H%when_passes%negb_false_iff. Qed.

Lemma in_order_passes pa pa' a b : in_order pa pa' a b = None -> pa <> pa' /\ a = None /\ b = None.
Proof.
  unfold in_order. intros [D%when_passes%N.eqb_neq H]%both_pass.
  destruct (branch _ _); apply both_pass in H; tauto.
Qed.

Lemma each_passes check l x : each check l = None -> In x l -> check x = None.
Proof. induction l as [|y l IH]; [easy|]. cbn [each]. intros [? ?]%both_pass [<-|?]; auto. Qed.

Lemma other_granule a b : misaligned a 4096 = false -> misaligned b 4096 = false -> a <> b -> a / 4096 <> b / 4096.
Proof. intros A%aligned_exact B%aligned_exact; try discriminate. congruence. Qed.

Lemma delegated_group_passes b name one group_name group alias :
  delegated_group b name one group_name group alias = None ->
  use b (one / 4096) = Delegated /\ repeats group = false /\
  forall a, In a group -> misaligned a 4096 = false /\ use b (a / 4096) = Delegated /\ a / 4096 <> one / 4096.
Proof.
  unfold delegated_group.
  intros [[M R]%when_passes%orb_false_elim [Below [One Above]%both_pass]%both_pass]%both_pass.
  split; [exact (delegated_passes _ _ _ One)|]. split; [exact R|]. intros a H.
  assert (D : delegated b group_name a = None).
  { destruct (a <? one) eqn:E; [apply (each_passes _ _ _ Below)|apply (each_passes _ _ _ Above)];
      apply filter_In; rewrite E; auto. }
  assert (A := proj1 (granule_passes _ _ _ _ _ D)). split; [exact A|]. split; [exact (delegated_passes _ _ _ D)|].
  apply other_granule; [exact A|apply (granule_passes _ _ _ _ _ One)|].
  intros ->. now destruct (member_spec one group).
Qed.

(** Takes the fact from a check [H] that has passed. *)
Ltac learn H :=
  lazymatch type of H with
  | match _ with Some _ => _ | None => _ end = None =>
      let H' := fresh "K" in apply both_pass in H as [H H']; learn H; learn H'
  | when _ _ _ = None => apply when_passes in H; try apply negb_false_iff in H
  | undelegated _ _ _ = None => apply undelegated_passes in H
  | delegated _ _ _ = None => apply delegated_passes in H
  | a_realm _ _ = None => apply a_realm_passes in H
  | a_rec _ _ _ _ = None => apply a_rec_passes in H
  | is_new _ _ = None => apply is_new_passes in H
  | an_entry _ _ _ _ _ = None => apply an_entry_passes in H as [H ?]
  | walks _ _ _ = None => apply walks_passes in H
  | entry_is _ _ = None => apply entry_is_passes in H; try apply negb_true_iff in H
  | _ => idtac
  end.

(** Goes through a decision. Leaves a goal for each outcome but a plain refusal. *)
Ltac decisions :=
  cbv beta zeta;
  repeat lazymatch goal with
  | |- sound _ _ _ (refuse _ _) => apply sound_only
  | |- sound _ _ _ (only _) => apply sound_only
  | |- sound _ _ _ (match ?x with Some _ => _ | None => _ end) =>
      let H := fresh "K" in destruct x eqn:H; [clear H|learn H]
  | |- sound _ _ _ (if branch _ ?x then _ else _) => unfold branch at 1; destruct x eqn:?
  | |- sound _ _ _ (if ?x then _ else _) => destruct x eqn:?
  end.

(** Leaves of an outcome's soundness only what is not plain to see. *)
Ltac effects :=
  split; cbn [does flows notes succeed leave exit answer deny];
  repeat (apply Forall_cons || apply Forall_nil);
  cbn [allowed lawful honest from_host pending asks_to_change]; auto; try (right; contradiction).

(** Names the hypothesis that has this form. *)
Tactic Notation "find" open_constr(form) "as" ident(name) := assert (name : form) by eassumption.

Lemma disconnect_sound (c : control) who host r k free :
  invariant c -> is_connected (slots c r k) = true ->
  allowed c who (disconnect c r k free) /\ from_host host (disconnect c r k free).
Proof.
  intros I (r' & j & C)%(grants_ok c I). unfold disconnect, branch, slot_code. destruct C as [C|C].
  - destruct (lender_slot _ _ _ _ _ C) as (-> & -> & ->). split; [exact C|exact Logic.I].
  - destruct (borrower_slot _ _ _ _ _ C) as (-> & -> & ->). split; [exact C|exact Logic.I].
Qed.

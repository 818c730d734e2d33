(** Facts about stores, loops and addresses, and the tactics that all proofs use. *)

From Coq Require Export Lia.
From Redoubt Require Export Promises.

Global Arguments N.add : simpl never.
Global Arguments N.sub : simpl never.
Global Arguments N.mul : simpl never.
Global Arguments N.div : simpl never.
Global Arguments N.modulo : simpl never.
Global Arguments N.pow : simpl never.
Global Arguments N.eqb : simpl never.
Global Arguments N.ltb : simpl never.
Global Arguments N.leb : simpl never.
Global Arguments view : simpl never.
Global Arguments count : simpl never.

Lemma within_spec first count x : reflect (first <= x < first + count) (within first count x).
Proof. apply iff_reflect. unfold within. rewrite andb_true_iff, N.leb_le, N.ltb_lt. reflexivity. Qed.

Lemma within_one p x : within p 1 x = (x =? p).
Proof. destruct (within_spec p 1 x), (N.eqb_spec x p); trivial; lia. Qed.

Lemma member_spec x l : reflect (In x l) (member x l).
Proof.
  apply iff_reflect. unfold member. rewrite existsb_exists. split.
  - exists x. auto using N.eqb_refl.
  - intros (y & ? & ->%N.eqb_eq). assumption.
Qed.

(** Looks into the stores in the goal, with a case for each key. *)
Ltac one_case :=
  match goal with
  | |- context [?a =? ?a] => rewrite (N.eqb_refl a)
  | |- context [?a =? ?b] => destruct (N.eqb_spec a b); [try subst a|]
  | |- context [within ?a ?b ?c] => destruct (within_spec a b c)
  | |- context [member ?a ?b] => destruct (member_spec a b)
  end.
Ltac cases := unfold put_pages, put, set2, set, set_each, fill; repeat (one_case; cbn [andb orb]).

Ltac unpack := repeat match goal with H : _ /\ _ |- _ => destruct H | H : exists _, _ |- _ => destruct H end.

Lemma same_eq a : forall b, same a b = true -> a = b.
Proof.
  induction a as [|x a IH]; intros [|y b]; cbn; try easy.
  intros [->%N.eqb_eq ->%IH]%andb_true_iff. reflexivity.
Qed.

Lemma in_count_up j n : forall first, first <= j < first + N.of_nat n -> In j (count_up first n).
Proof.
  induction n as [|n IH]; intros first H; [lia|].
  destruct (N.eq_dec first j); [now left|right; apply IH; lia].
Qed.

Lemma run_length_spec f j n : forall first,
  first <= j < first + run_length f first n -> f j = true /\ j < first + N.of_nat n.
Proof.
  induction n as [|n IH]; intros first; cbn [run_length]; [lia|].
  destruct (f first) eqn:E; [|lia]. intros H.
  destruct (N.eq_dec first j) as [<-|]; [split; [trivial|lia]|].
  destruct (IH (N.succ first)); [lia|split; [trivial|lia]].
Qed.

Lemma every_spec f first count j : every f first count = true -> first <= j < first + count -> f j = true.
Proof.
  unfold every, count_while. intros E%N.eqb_eq H. rewrite <- E in H. now apply run_length_spec in H.
Qed.

Lemma div_bounds a b : b <> 0 -> a / b * b <= a < (a / b + 1) * b.
Proof.
  intros H. generalize (N.div_mod' a b) (N.mod_lt a b H). generalize (a / b) (a mod b). lia.
Qed.

Lemma in_table j i : j / 512 = i <-> i * 512 <= j < i * 512 + 512.
Proof. assert (H := div_bounds j 512). revert H. generalize (j / 512). lia. Qed.

Lemma streak_spec t h i most f j :
  i <= j < i + streak t h i most f -> f j (t h j) = true /\ j / 512 = i / 512.
Proof.
  unfold streak, count_while. intros H. destruct (run_length_spec _ _ _ _ H) as [F B].
  split; [exact F|]. apply in_table. rewrite N2Nat.id in B. destruct H as [H _].
  assert (R : N.min most (room h i) <= 512 - i mod 512).
  { etransitivity; [apply N.le_min_r|]. apply N.sub_le_mono_r. now destruct (h =? 4). }
  revert B R. generalize (N.div_mod' i 512). generalize (N.min most (room h i)) (i / 512) (i mod 512).
  clear F. lia.
Qed.

Lemma span_nonzero h : span h <> 0.
Proof. now apply N.pow_nonzero. Qed.

Lemma span_up p h : p / span h / 512 = p / span (h + 1).
Proof.
  rewrite N.div_div; [|apply span_nonzero|easy].
  unfold span. now rewrite N.add_1_r, N.pow_succ_r', N.mul_comm.
Qed.

Lemma index_eq ipa h : index ipa h = ipa / bytes h.
Proof. unfold index, bytes. rewrite N.div_div; [now rewrite N.mul_comm|easy|apply span_nonzero]. Qed.

Lemma bytes_nonzero h : bytes h <> 0.
Proof. apply N.neq_mul_0. split; [apply span_nonzero|easy]. Qed.

Lemma index_bounds ipa h : index ipa h * bytes h <= ipa < (index ipa h + 1) * bytes h.
Proof. rewrite index_eq. apply div_bounds, bytes_nonzero. Qed.

Lemma page_bounds p h : p / span h * bytes h <= p * 4096 < (p / span h + 1) * bytes h.
Proof. generalize (index_bounds (p * 4096) h). unfold index. now rewrite N.div_mul. Qed.

Lemma aligned_exact a b : b <> 0 -> misaligned a b = false -> a = a / b * b.
Proof.
  intros B H%negb_false_iff%N.eqb_eq. rewrite N.mul_comm. now apply N.div_exact.
Qed.

(** A block that starts at [ipa] has no page below it. *)
Lemma block_start ipa h p : misaligned ipa (bytes h) = false -> p / span h = index ipa h -> ipa <= p * 4096.
Proof.
  intros A E. rewrite (aligned_exact _ _ (bytes_nonzero h) A), <- index_eq, <- E. apply page_bounds.
Qed.

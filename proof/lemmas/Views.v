(** What changes to tables do to the [view] of a page. *)

From Redoubt Require Export Basics.

(** The realm counts on such a page: it is RAM with content, or else the realm stops at it. *)
Definition kept e := match e with Assigned _ Ram | Lent _ _ => true | _ => has_ripas Destroyed e end.

(** A change of entry that moves no granule and touches no grant. It spares a [kept] page unless
    that is [open], and maps the host's memory only where that is [shareable]. *)
Record mild (open shareable : Prop) (e e' : entry) : Prop := {
  same_owner : owned e' = owned e;
  same_special : is_table e || is_granted e || is_table e' || is_granted e' || is_paged_out e' = true -> e' = e;
  fades : kept e = true -> e' = e \/ lost e' = true \/ open;
  shares : is_shared e' = true -> e' = e \/ shareable
}.

Lemma mild_refl O S e : mild O S e e.
Proof. split; auto. Qed.

Lemma mild_weaken (O S O' S' : Prop) e e' : (O -> O') -> (S -> S') -> mild O S e e' -> mild O' S' e e'.
Proof. intros ? ? []. split; tauto. Qed.

Lemma mild_part O S e e' o : mild O S e e' -> mild O S (part e o) (part e' o).
Proof.
  intros [A B C D]. split.
  - destruct e, e'; cbn in *; try congruence; discriminate (B eq_refl).
  - destruct e, e'; discriminate.
  - intros K. destruct C as [->|[L|?]]; auto.
    + destruct e as [[]| |? []| | | | |]; trivial.
    + right; left. destruct e' as [[]| |? []| | | | |]; trivial.
  - intros K. destruct D as [->|?]; auto. now destruct e'.
Qed.

(** Between entries that hold no granule. *)
Lemma mild_blank (O S : Prop) e e' :
  holds_granule e = false -> holds_granule e' = false -> is_paged_out e' = false ->
  (kept e = true -> lost e' = true \/ O) -> (is_shared e' = true -> S) -> mild O S e e'.
Proof.
  intros A B C K H. split; auto.
  - destruct e; try discriminate; now destruct e'.
  - destruct e; try discriminate; now destruct e'.
Qed.

Lemma mild_table O S e e' g : mild O S e e' -> e' = Table g <-> e = Table g.
Proof.
  intros [_ B _ _]. split; intros ->.
  - symmetry. apply B. now destruct e.
  - now apply B.
Qed.

Lemma view_present t p : present t 0 p = true -> view t p = t 0 p.
Proof. intros H. unfold view. cbn [seen]. now rewrite H. Qed.

Lemma view_unfold t p :
  view t p = if present t 0 p then t 0 p else part (seen 4 t 1 (p / 512)) (p mod 512 * span 0).
Proof. reflexivity. Qed.

Lemma special_present t p :
  is_granted (view t p) || is_paged_out (view t p) = true -> present t 0 p = true.
Proof.
  rewrite view_unfold. destruct (present t 0 p); [trivial|]. now destruct (seen 4 t 1 (p / 512)).
Qed.

Lemma seen_above t t' n : (forall h i, 0 < h -> t' h i = t h i) ->
  forall h i, 0 < h -> seen n t' h i = seen n t h i.
Proof.
  intros E. induction n as [|n IH]; intros h i H; cbn [seen]; [trivial|].
  assert (0 < h + 1) by lia. unfold present. now rewrite IH, !E.
Qed.

Lemma view_put_pages ts r first count f r' p :
  (forall q, first <= q < first + count -> present (ts r) 0 q = true) ->
  view (put_pages ts r first count f r') p =
  if (r' =? r) && within first count p then f p else view (ts r') p.
Proof.
  intros P. unfold put_pages, set. destruct (N.eqb_spec r' r) as [->|]; [|trivial].
  rewrite !view_unfold, (seen_above (ts r)); [|now intros [|h] i|easy].
  change (present (put (ts r) 0 first count f) 0 p) with (present (ts r) 0 p).
  change (put (ts r) 0 first count f 0 p) with (if within first count p then f p else ts r 0 p).
  destruct (within_spec first count p); [now rewrite P|trivial].
Qed.

Lemma view_all (P : entry -> Prop) t p :
  P UnassignedNs -> (forall e o, P e -> P (part e o)) ->
  (forall h i, present t h i = true -> is_table (t h i) = false -> P (t h i)) ->
  is_table (t 0 p) = false -> P (view t p).
Proof.
  intros Top Part Leaf. unfold view. generalize 5%nat 0 p.
  intros n. induction n as [|n IH]; intros h i H; cbn [seen]; [trivial|].
  destruct (present t h i) eqn:E; auto.
Qed.

(** The entry that a page would have at height [h], if its table were folded. *)
Definition inherited (t : tree) h i := part (t (h + 1) (i / 512)) (i mod 512 * span h).

Lemma view_mild O S t t' p :
  (forall h i, i = p / span h -> is_table (t h i) = false -> is_table (t' h i) = false ->
     match present t h i, present t' h i with
     | true, true => mild O S (t h i) (t' h i)
     | true, false => h < 4 /\ present t' (h + 1) (i / 512) = true /\ mild O S (t h i) (inherited t' h i)
     | false, true => h < 4 /\ present t (h + 1) (i / 512) = true /\ mild O S (inherited t h i) (t' h i)
     | false, false => True
     end) ->
  is_table (t 0 p) = false -> is_table (t' 0 p) = false -> mild O S (view t p) (view t' p).
Proof.
  intros Leaf.
  enough (G : forall n h i, N.of_nat n + h = 5 -> i = p / span h ->
    is_table (t h i) = false -> is_table (t' h i) = false -> mild O S (seen n t h i) (seen n t' h i)).
  { apply G; [reflexivity|symmetry; apply N.div_1_r]. }
  induction n as [|n IH]; intros h i F I A B; cbn [seen]; [apply mild_refl|].
  specialize (Leaf h i I A B).
  destruct (present t h i) eqn:E, (present t' h i) eqn:E'.
  - exact Leaf.
  - destruct Leaf as (L & P & M). destruct n; [clear - F L; lia|]. cbn [seen]. now rewrite P.
  - destruct Leaf as (L & P & M). destruct n; [clear - F L; lia|]. cbn [seen]. now rewrite P.
  - apply mild_part, IH; trivial; [clear - F; lia|]. subst i. apply span_up.
Qed.

Lemma set2_at {A} (m : store (store A)) k j v k' j' :
  set2 m k j v k' j' = if (k' =? k) && (j' =? j) then v else m k' j'.
Proof. cases; trivial. Qed.

Lemma put_at t h first count f h' i :
  put t h first count f h' i = if (h' =? h) && within first count i then f i else t h' i.
Proof. cases; trivial. Qed.

Lemma unfolded_at t k i g h j :
  unfolded t (k + 1) i g h j =
  if (h =? k + 1) && (j =? i) then Table g
  else if (h =? k) && (j / 512 =? i) then inherited t k j else t h j.
Proof.
  unfold unfolded, inherited. rewrite set2_at, put_at, N.add_sub.
  destruct (within_spec (i * 512) 512 j) as [W|W]; rewrite <- in_table in W.
  - now rewrite W, N.eqb_refl.
  - now rewrite (proj2 (N.eqb_neq _ _) W), andb_false_r.
Qed.

Lemma part_not_table e o : is_table (part e o) = false.
Proof. now destruct e. Qed.

Lemma is_table_iff e : is_table e = true <-> exists g, e = Table g.
Proof. split; [destruct e; try discriminate; eauto|now intros [g ->]]. Qed.

Lemma view_relabel O S t h first count f p :
  (forall i g, first <= i < first + count -> f i = Table g <-> t h i = Table g) ->
  (first <= p / span h < first + count -> mild O S (t h (p / span h)) (f (p / span h))) ->
  is_table (t 0 p) = false -> mild O S (view t p) (view (put t h first count f) p).
Proof.
  intros T M Z.
  assert (E : forall k i, is_table (put t h first count f k i) = is_table (t k i)).
  { intros k i. rewrite put_at. cases; trivial. apply eq_true_iff_eq. rewrite !is_table_iff.
    split; intros [g G]; exists g; now apply T. }
  apply view_mild; [|trivial|now rewrite E].
  intros k i -> _ _. unfold present. rewrite E. destruct (is_table (t (k + 1) _)); [|trivial].
  rewrite put_at. cases; auto using mild_refl.
Qed.

Lemma view_unfolded O S t k i g p :
  k < 4 -> present t (k + 1) i = true -> is_table (t (k + 1) i) = false ->
  (forall j, j / 512 = i -> is_table (t k j) = false) ->
  is_table (t 0 p) = false -> mild O S (view t p) (view (unfolded t (k + 1) i g) p).
Proof.
  intros K P T C Z.
  assert (E : forall h j, is_table (unfolded t (k + 1) i g h j) = (h =? k + 1) && (j =? i) || is_table (t h j)).
  { intros h j. rewrite unfolded_at. destruct ((h =? k + 1) && (j =? i)); [trivial|].
    destruct (N.eqb_spec h k) as [->|], (N.eqb_spec (j / 512) i); trivial.
    rewrite C by trivial. apply part_not_table. }
  apply view_mild; [|trivial|rewrite E, Z; destruct (N.eqb_spec 0 (k + 1)); [lia|trivial]].
  intros h j _ _ B. rewrite E in B. apply orb_false_elim in B as [B _].
  unfold present in *. rewrite (E (h + 1)), (unfolded_at t k i g h), B.
  replace (h + 1 =? k + 1) with (h =? k) by (clear; cases; trivial; lia).
  destruct ((h =? k) && (j / 512 =? i)) eqn:D.
  - apply andb_true_iff in D as [->%N.eqb_eq <-%N.eqb_eq]. rewrite T.
    cbn [orb]. auto using mild_refl.
  - cbn [orb]. destruct (is_table (t (h + 1) (j / 512))); auto using mild_refl.
Qed.

Lemma view_folded O S t k i e p :
  k < 4 -> present t (k + 1) i = true -> is_table (t (k + 1) i) = true -> is_table e = false ->
  (p / span k / 512 = i -> mild O S (t k (p / span k)) (part e (p / span k mod 512 * span k))) ->
  is_table (t 0 p) = false -> mild O S (view t p) (view (set2 t (k + 1) i e) p).
Proof.
  intros K P T E M Z. apply view_mild; [|trivial|rewrite set2_at; now destruct (_ && _)].
  intros h j J A _.
  assert (Same : set2 t (k + 1) i e h j = t h j) by (rewrite set2_at; cases; congruence).
  unfold inherited, present. rewrite Same, (set2_at t (k + 1) i e (h + 1)).
  destruct ((h + 1 =? k + 1) && (j / 512 =? i)) eqn:D.
  - apply andb_true_iff in D as [->%N.eqb_eq%N.add_cancel_r D%N.eqb_eq]. rewrite D, T, E.
    split; [trivial|]. split; [|subst j; auto]. rewrite set2_at.
    destruct (N.eqb_spec (k + 1 + 1) (k + 1)) as [X|]; [clear - X; lia|exact P].
  - destruct (is_table (t (h + 1) (j / 512))); auto using mild_refl.
Qed.

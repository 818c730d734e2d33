(** Each allowed change keeps the tables in order. *)

From Redoubt Require Export Invariant.

Lemma put_pages_tables ts r first count f r' h i g :
  (forall p, is_table (f p) = false) -> (forall p, ts r 0 p <> Table g) ->
  put_pages ts r first count f r' h i = Table g <-> ts r' h i = Table g.
Proof.
  intros F T. cases; try reflexivity. split; intros E; [|now apply T in E].
  specialize (F i). now rewrite E in F.
Qed.

Lemma first_tree_at sh h i :
  (first_tree sh h i = Table (root sh + i) /\ h = height sh + 1 /\ i < roots sh) \/
  (first_tree sh h i = Unassigned Empty \/ first_tree sh h i = UnassignedNs) /\
  ~ (h = height sh + 1 /\ i < roots sh).
Proof.
  unfold first_tree. rewrite !put_at. destruct ((h =? height sh + 1) && within 0 (roots sh) i) eqn:E.
  - left. revert E. cases; try discriminate. intros _. repeat split. lia.
  - right. split; [destruct ((h =? height sh) && _); [destruct (_ <? _)|]; auto|].
    revert E. cases; try discriminate; lia.
Qed.

Lemma height_above h : 0 < h -> exists k, h = k + 1.
Proof. exists (h - 1). lia. Qed.

Lemma relabel_tables (c : control) who r h first count f i g :
  allowed c who (Relabel r h first count f) -> first <= i < first + count ->
  f (trees c r h i) = Table g <-> trees c r h i = Table g.
Proof. intros [_ M] W. eapply mild_table, (M i W (i * span h)), N.div_mul, span_nonzero. Qed.

Section Change.
  Variables (c : control) (who : option N).
  Hypothesis I : invariant c.

  Lemma tables_after ch r h i g : allowed c who ch ->
    trees_after c ch r h i = Table g <->
    match ch with
    | NewRealm r0 sh =>
        r = r0 /\ h = height sh + 1 /\ i < roots sh /\ g = root sh + i \/ trees c r h i = Table g
    | EndRealm r0 => r <> r0 /\ trees c r h i = Table g
    | AddTable r0 h0 i0 g0 => r = r0 /\ h = h0 /\ i = i0 /\ g = g0 \/ trees c r h i = Table g
    | DropTable r0 h0 i0 _ _ => ~ (r = r0 /\ h = h0 /\ i = i0) /\ trees c r h i = Table g
    | _ => trees c r h i = Table g
    end.
  Proof.
    assert (Z : forall r p, trees c r 0 p <> Table g).
    { intros r0 p E. generalize (no_table_of_pages c r0 p I). now rewrite E. }
    intros A. destruct ch; cbn [trees_after]; try reflexivity;
      try (rewrite !put_pages_tables; trivial; try reflexivity; intros p0; rewrite put_pages_tables; now trivial).
    - unfold set. destruct (N.eqb_spec r r0) as [->|]; [|tauto].
      assert (trees c r0 h i <> Table g) by (intros E%(table_realm c I); destruct A; congruence).
      clear A Z. destruct (first_tree_at sh h i) as [(-> & ? & ?)|[[-> | ->] ?]]; intuition congruence.
    - unfold set. destruct (N.eqb_spec r r0); [|tauto]. split; [discriminate|tauto].
    - destruct A as (_ & _ & [[k ->]%height_above L] & _ & T).
      unfold set. destruct (N.eqb_spec r r0) as [->|]; [|tauto]. rewrite unfolded_at.
      destruct ((h =? k + 1) && (i =? i0)) eqn:E.
      + apply andb_true_iff in E as [->%N.eqb_eq ->%N.eqb_eq].
        split; [intros [= ->]; auto|intros [(_ & _ & _ & ->)|X]; [trivial|now rewrite X in T]].
      + assert (~ (h = k + 1 /\ i = i0)) by (intros [-> ->]; now rewrite !N.eqb_refl in E).
        destruct ((h =? k) && (i / 512 =? i0)) eqn:D; [|tauto].
        apply andb_true_iff in D as [->%N.eqb_eq D%N.eqb_eq].
        assert (C : is_table (trees c r0 k i) = false) by (apply (no_children c r0 k i0 i I); trivial; clear - L; lia).
        assert (P : is_table (inherited (trees c r0) k i) = false) by apply part_not_table.
        split; [intros X; now rewrite X in P|intros [X|X]; [tauto|now rewrite X in C]].
    - destruct A as (_ & _ & T & _). clear Z. cases; try tauto. split; [now intros ->|tauto].
    - cases; try reflexivity. eapply relabel_tables; eassumption.
  Qed.

  Lemma formed_frame t t' sh :
    (forall h i g, t' h i = Table g <-> t h i = Table g) -> well_formed t sh -> well_formed t' sh.
  Proof.
    intros E [L R H]. split; [trivial|intros; rewrite E; apply R|].
    intros h i g [? [?|(? & g' & G%E)]]%E%H; eauto 6.
  Qed.

  Lemma forest_frame b :
    (forall r h i g, trees b r h i = Table g <-> trees c r h i = Table g) ->
    (forall r, use b r = Rd <-> use c r = Rd) ->
    (forall g r h i, use b g = Rtt r h i <-> use c g = Rtt r h i) -> shapes b = shapes c -> forest b.
  Proof.
    intros T R U S. split.
    - intros r H%R. rewrite S. apply (formed_frame (trees c r)); [apply T|now apply I].
    - intros r h i g H%T. apply R. now apply (table_realm c I) in H.
    - intros. rewrite U, T. apply I.
  Qed.

  Lemma forest_new_realm r sh : allowed c who (NewRealm r sh) -> forest (after c (NewRealm r sh)).
  Proof.
    intros A. assert (T := fun r0 h i g => tables_after _ r0 h i g A). cbv iota in T.
    destruct A as (U & L & R).
    assert (None : forall h i g, trees c r h i <> Table g) by (intros h i g E%(table_realm c I); congruence).
    split; cbn [after use trees shapes use_after].
    - intros r0. unfold set at 1 2. unfold fill. destruct (N.eqb_spec r0 r) as [->|].
      + intros _. split; [trivial| |].
        * intros j g. rewrite T. specialize (None (height sh + 1) j g). tauto.
        * intros h i g [(_ & -> & _)|E%None]%T; [|easy]. split; [lia|auto].
      + destruct (within _ _ _); [discriminate|]. intros H.
        apply (formed_frame (trees c r0)); [|now apply I]. intros. rewrite T. tauto.
    - intros r0 h i g [[-> _]|E%(table_realm c I)]%T; cases; trivial.
      destruct (R r0); trivial. congruence.
    - intros g r0 h i. rewrite T, <- (table_use c I). clear T None. cases.
      + split; [discriminate|]. intros [(_ & _ & ? & E)|?]; [|congruence]. destruct (R r); [lia|easy].
      + destruct (R g); trivial. split; [intros [= <- <- <-]; left; lia|].
        intros [(-> & -> & ? & E)|?]; [f_equal; lia|congruence].
      + split; [auto|]. intros [?|?]; [lia|trivial].
  Qed.

  Lemma forest_end_realm r : allowed c who (EndRealm r) -> forest (after c (EndRealm r)).
  Proof.
    intros A. assert (T := fun r0 h i g => tables_after _ r0 h i g A). cbv iota in T.
    destruct A as (U & _ & Idle). assert (W := formed c I r U).
    split; cbn [after use trees shapes use_after].
    - intros r0. cases; try discriminate. intros H.
      apply (formed_frame (trees c r0)); [|now apply I]. intros. rewrite T. tauto.
    - intros r0 h i g [? E%(table_realm c I)]%T. cases; try easy. now rewrite (root_use c r r0 I) in E.
    - intros g r0 h i. rewrite T, <- (table_use c I). clear T. cases.
      + split; [discriminate|intros []; congruence].
      + rewrite (root_use c r g I) by trivial. split; [discriminate|intros []; congruence].
      + split; [|tauto]. intros E. split; [intros ->|trivial]. apply (table_use c I) in E.
        assert (h = height (shapes c r) + 1) as -> by (eapply only_roots; eassumption).
        apply (root_tables _ _ W) in E. lia.
  Qed.

  Lemma forest_add_table r h i g : allowed c who (AddTable r h i g) -> forest (after c (AddTable r h i g)).
  Proof.
    intros A. assert (T := fun r0 h i g => tables_after _ r0 h i g A). cbv iota in T.
    assert (R := fun x => use_frame c who _ I A Rd x eq_refl).
    destruct A as (U & D & L & [g' P]%is_table_iff & _). split; cbn [after use trees shapes].
    - intros r0 [Low Roots Hangs]%R%(formed c I). split; [trivial| |].
      + intros j x. rewrite T, <- Roots. split; [|auto]. intros [(-> & E & _)|?]; [clear - E L; lia|trivial].
      + intros h0 i0 x [(-> & -> & -> & ->)|[? [?|(? & y & ?)]]%Hangs]%T; auto.
        * split; [apply L|right]. split; [apply L|]. exists g'. apply T. auto.
        * split; [trivial|right]. split; [trivial|]. exists y. apply T. auto.
    - intros r0 h0 i0 x [[-> _]|E%(table_realm c I)]%T; now apply R.
    - intros x r0 h0 i0. rewrite T, <- (table_use c I). clear T R L. cbn [use_after]. cases; [|tauto].
      split; [intros [= -> -> ->]; auto|intros [(-> & -> & -> & _)|?]; congruence].
  Qed.

  Lemma forest_drop_table r h i g e :
    allowed c who (DropTable r h i g e) -> forest (after c (DropTable r h i g e)).
  Proof.
    intros A. assert (T := fun r0 h i g => tables_after _ r0 h i g A). cbv iota in T.
    assert (R := fun x => use_frame c who _ I A Rd x eq_refl).
    destruct A as (G & L & _ & M). split; cbn [after use trees shapes].
    - intros r0 [Low Roots Hangs]%R%(formed c I). split; [trivial| |].
      + intros j x. rewrite T, <- Roots. split; [tauto|]. split; [|trivial].
        intros (-> & E & _). clear - E L. lia.
      + intros h0 i0 x [_ E]%T. destruct (Hangs _ _ _ E) as [? [?|(? & y & ?)]]; auto.
        split; [trivial|right]. split; [trivial|]. exists y. apply T. split; [|trivial].
        intros (-> & <- & J). rewrite N.add_sub in M.
        specialize (M i0 J (i0 * span h0) (N.div_mul _ _ (span_nonzero _))).
        apply (mild_table _ _ _ _ x M) in E. now destruct e.
    - intros r0 h0 i0 x [_ E%(table_realm c I)]%T. now apply R.
    - intros x r0 h0 i0. rewrite T, <- (table_use c I). clear T R L M. cbn [use_after]. cases.
      + apply (table_use c I) in G. rewrite G. split; [discriminate|]. intros [X [= -> -> ->]]. tauto.
      + split; [|tauto]. intros E. split; [|trivial]. intros (-> & -> & ->).
        apply (table_use c I) in E. congruence.
  Qed.

  Lemma forest_after ch : allowed c who ch -> forest (after c ch).
  Proof.
    intros A. assert (T := fun r0 h i g => tables_after _ r0 h i g A).
    assert (U := use_frame c who _ I A).
    destruct ch; try (apply forest_frame; [exact T|intros; now apply U..|reflexivity]).
    - now apply forest_new_realm.
    - now apply forest_end_realm.
    - now apply forest_add_table.
    - now apply forest_drop_table.
  Qed.
End Change.

(** Each allowed change keeps the records of RECs in order, and so the whole invariant. *)

From Redoubt Require Export Grants.

Lemma idle_realm b r g id : counted b r -> live_recs b r = 0 -> use b g = Rec id -> owner id <> r.
Proof.
  intros (l & _ & L & M) Z U O. assert (In g l) by (apply M; now exists id).
  destruct l; [easy|]. now rewrite Z in L.
Qed.

Section Change.
  Variables (c : control) (who : option N).
  Hypothesis I : invariant c.

  Lemma gpt_after ch g : allowed c who ch -> gpt (after c ch) g = false <-> use_after c ch g = Undelegated.
  Proof.
    intros A. assert (F := use_frame c who ch I A Undelegated g).
    destruct ch; try (rewrite F by reflexivity; apply I); cbn [after gpt use_after]; cases; try apply I; easy.
  Qed.

  Lemma realm_lasts ch r : allowed c who ch -> use c r = Rd -> ch <> EndRealm r -> use_after c ch r = Rd.
  Proof.
    intros A U E. destruct (use_step c who ch r I A) as [?|[[? _]|[D T]]]; try congruence.
    rewrite U in T. destruct ch; try discriminate T; revert D; cbn [use_after]; cases; try congruence.
    now rewrite (root_use c r0 r I (proj1 A)) in U.
  Qed.

  Lemma new_rec_use g id x : allowed c who (NewRec g id x) -> forall a u, u <> Delegated ->
    use_after c (NewRec g id x) a = u <->
    a = g /\ u = Rec id \/ a = vcpu id /\ u = Regs (owner id) g \/ In a (others id) /\ u = Aux g \/ use c a = u.
  Proof.
    intros (_ & _ & G & V & D & R) a u U. specialize (R a). cbn [use_after]. cases; intuition congruence.
  Qed.

  Lemma end_rec_use g id : use c g = Rec id -> forall a u, u <> Delegated ->
    use_after c (EndRec g id) a = u <-> use c a = u /\ a <> g /\ a <> vcpu id /\ ~ In a (others id).
  Proof. intros _ a u U. cbn [use_after]. cases; intuition congruence. Qed.

  Lemma recs_after ch : allowed c who ch -> recs_ok (after c ch).
  Proof.
    intros A. destruct (rec_ok c I) as [Parts Regs Aux].
    destruct (touches ch (Books.Aux 0)) eqn:T; [destruct ch; try discriminate T|].
    - assert (E := new_rec_use _ _ _ A). destruct A as (R & _). split; cbn [after use].
      + intros g0 id0 [[-> [= ->]]|[[_ [=]]|[[_ [=]]|(? & ? & ?)%Parts]]]%E; try discriminate;
          repeat split; intros; apply E; try discriminate; auto 6.
      + intros a r g0 [[_ [=]]|[[-> [= -> ->]]|[[_ [=]]|(id0 & ? & ?)%Regs]]]%E; try discriminate;
          [exists id|exists id0]; (split; [apply E; [discriminate|]|]); auto.
      + intros a g0 [[_ [=]]|[[_ [=]]|[[? [= ->]]|(id0 & ? & ?)%Aux]]]%E; try discriminate;
          [exists id|exists id0]; (split; [apply E; [discriminate|]|]); auto.
    - assert (E := end_rec_use _ _ A). cbn [allowed] in A. destruct (Parts _ _ A) as (_ & V & O).
      assert (Keep : forall a u, use c a = u -> u <> Delegated -> a <> g -> u <> Books.Regs (owner id) g ->
        u <> Books.Aux g -> use_after c (EndRec g id) a = u).
      { intros a u ? ? ? ? ?. apply E; trivial. repeat split; trivial; [congruence|]. intros ?%O. congruence. }
      split; cbn [after use].
      + intros g0 id0 ((? & ? & X)%Parts & ? & _)%E; [|discriminate].
        repeat split; [| |intros a ?%X]; apply Keep; congruence.
      + intros a r g0 ((id0 & ? & ? & ?)%Regs & _ & ? & _)%E; [|discriminate].
        exists id0. split; [apply Keep; congruence|auto].
      + intros a g0 ((id0 & ? & ?)%Aux & _ & _ & ?)%E; [|discriminate].
        exists id0. split; [apply Keep; congruence|auto].
    - assert (F := use_frame c who ch I A). split; cbn [after use].
      + intros g id U%F; [|exact T]. destruct (Parts _ _ U) as (R & V & O).
        repeat split; [|now apply F|intros; apply F; auto].
        apply realm_lasts; trivial. intros ->. destruct A as (_ & Z & _).
        now apply (idle_realm c _ g id (count_ok c I _) Z U).
      + intros a r g (id & ? & ?)%F%Regs; [|exact T]. exists id. split; [now apply F|trivial].
      + intros a g (id & ? & ?)%F%Aux; [|exact T]. exists id. split; [now apply F|trivial].
  Qed.

  Lemma owns_after ch r x : allowed c who ch ->
    owns (after c ch) r x <->
    match ch with
    | NewRec g id _ => g = x /\ r = owner id \/ owns c r x
    | EndRec g _ => owns c r x /\ x <> g
    | _ => owns c r x
    end.
  Proof.
    intros A. assert (F := use_frame c who ch I A). unfold owns. cbn [after use].
    destruct ch; try (split; intros (id0 & U & O); exists id0; (split; [now apply F|exact O])).
    - assert (E := new_rec_use _ _ _ A). split.
      + intros (id0 & [[-> [= ->]]|[[_ [=]]|[[_ [=]]|?]]]%E & O); try discriminate; eauto.
      + intros [[-> ->]|(id0 & ? & ?)]; [exists id|exists id0]; (split; [apply E; [discriminate|]|]); auto.
    - assert (E := end_rec_use _ _ A). destruct (rec_parts c I _ _ A) as (_ & V & O). split.
      + intros (id0 & (? & ? & _)%E & ?); [eauto|discriminate].
      + intros [(id0 & ? & ?) ?]. exists id0. split; [apply E; [discriminate|]|trivial].
        repeat split; trivial; [congruence|]. intros ?%O. congruence.
  Qed.

  Lemma counted_after ch r : allowed c who ch -> counted (after c ch) r.
  Proof.
    intros A. assert (E := fun x => owns_after ch r x A). destruct (count_ok c I r) as (l & D & L & M).
    destruct ch; try (exists l; split; [exact D|split; [exact L|intros x; rewrite E; apply M]]);
      unfold counted; cbn [after live_recs] in *; cases.
    - exists (g :: l). split; [|split].
      + constructor; [|trivial]. intros (? & ? & _)%M. destruct A as (_ & _ & ? & _). congruence.
      + rewrite L. unfold size. cbn [length]. clear. lia.
      + intros x. rewrite E, <- M. cbn [In]. clear. tauto.
    - exists l. split; [exact D|split; [exact L|]]. intros x. rewrite E, <- M. tauto.
    - destruct (in_split g l) as (l1 & l2 & ->); [apply M; now exists id|].
      apply NoDup_remove in D as [D X]. exists (l1 ++ l2). split; [exact D|split].
      + rewrite L. unfold size. rewrite !app_length. cbn [length]. clear. lia.
      + intros x. rewrite E, <- M. rewrite !in_app_iff in *. cbn [In]. clear - X. intuition congruence.
    - exists l. split; [exact D|split; [exact L|]]. intros x. rewrite E, M. split; [|tauto].
      split; [trivial|]. intros ->. destruct H as (? & ? & ?). cbn [allowed] in A. congruence.
  Qed.

  Theorem invariant_after ch : allowed c who ch -> invariant (after c ch).
  Proof.
    intros A. split; intros.
    - now apply gpt_after.
    - now apply forest_after with who.
    - now apply recs_after.
    - now apply counted_after.
    - now apply data_after with who.
    - now apply fits_after with who.
    - now apply grants_after with who.
  Qed.
End Change.

Lemma first_invariant granules : invariant (first_books granules).
Proof.
  assert (E : forall r p, entry_at (first_books granules) r p = UnassignedNs) by (intros; now apply view_of_no_tables).
  split.
  - now split.
  - now split.
  - now split.
  - intros r. exists []. split; [constructor|split; [trivial|]]. split; [easy|now intros (id & U & _)].
  - intros. now rewrite E.
  - intros. now rewrite E.
  - split; [discriminate|]. intros p. now rewrite E.
Qed.

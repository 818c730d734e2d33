(** Each allowed change keeps grants and their slots in agreement. *)

From Redoubt Require Export Pages.

Lemma connects_connected b r k r' j : connects b r k r' j ->
  is_connected (slots b r k) = true /\ is_connected (slots b r' j) = true.
Proof. intros [_ [L _] [B _] _ _ _]. unfold is_connected. now rewrite L, B. Qed.

Lemma connected_realm b r k : invariant b -> is_connected (slots b r k) = true -> use b r = Rd.
Proof.
  intros I (r' & j & C)%(grants_ok b I).
  assert (H : covers (slots b r k) (first_page (slots b r k))) by (unfold covers, count; clear; lia).
  apply (entry_realm b r (first_page (slots b r k)) I). destruct C as [C|C].
  - now destruct (connects_lent _ _ _ _ _ _ C H) as [g ->].
  - now destruct (connects_borrowed _ _ _ _ _ _ C H) as (g & -> & _).
Qed.

(** A borrowed page is one that another realm lends. *)
Lemma borrowed_is_lent b r p g w j : invariant b -> entry_at b r p = Borrowed g w j -> exists r' k,
  let q := first_page (slots b r' k) + (p - first_page (slots b r j)) in
  connects b r' k r j /\ covers (slots b r j) p /\ covers (slots b r' k) q /\
  w = writable (wish (slots b r' k)) /\ use b g = Data r' q.
Proof.
  intros I E. destruct (grants_ok b I r j) as [Peer Covers]. destruct (Covers p) as [K H]; [now rewrite E|].
  destruct (Peer K) as (r' & k & [C|C]).
  - destruct (connects_lent _ _ _ _ _ _ C H). congruence.
  - destruct (connects_borrowed _ _ _ _ _ _ C H) as (g' & E' & L). rewrite E in E'. injection E' as <- ->.
    exists r', k. cbv zeta. split; [exact C|]. split; [exact H|].
    split; [|split; [trivial|apply (data_use b I); now rewrite L]].
    generalize (same_count _ _ _ _ _ C). revert H. unfold covers. clear. lia.
Qed.

Definition untouched b b' r k :=
  (is_connected (slots b r k) = true \/ is_connected (slots b' r k) = true -> slots b' r k = slots b r k) /\
  forall p, slot_of (entry_at b r p) = Some k \/ slot_of (entry_at b' r p) = Some k ->
    entry_at b' r p = entry_at b r p.

Lemma connects_frame b b' r k r' j :
  connects b r k r' j -> untouched b b' r k -> untouched b b' r' j -> connects b' r k r' j.
Proof.
  intros C [S E] [S' E']. destruct (connects_connected _ _ _ _ _ C) as [K K'].
  specialize (S (or_introl K)). specialize (S' (or_introl K')). destruct C as [? ? ? ? ? Pages].
  split; rewrite ?S, ?S'; trivial. intros n (g & L & B)%Pages. exists g.
  rewrite E, E'; auto; left; [now rewrite B|now rewrite L].
Qed.

Lemma grant_frame b b' r k : grant_ok b r k -> untouched b b' r k ->
  (forall r' j, connects b r k r' j \/ connects b r' j r k -> untouched b b' r' j) -> grant_ok b' r k.
Proof.
  intros [Peer Covers] U Others. assert (U' := U). destruct U' as [S E]. split.
  - intros K. rewrite S in K by auto. destruct (Peer K) as (r' & j & C). exists r', j.
    specialize (Others _ _ C). destruct C; [left|right]; now apply connects_frame with b.
  - intros p H. rewrite E in H by auto. destruct (Covers p H). rewrite S; auto.
Qed.

Definition involves ch (r k : N) :=
  match ch with
  | Connect r0 k0 r1 k1 | Disconnect r0 k0 r1 k1 _ _ => (r =? r0) && (k =? k0) || (r =? r1) && (k =? k1)
  | _ => false
  end.

Section Change.
  Variables (c : control) (who : option N).
  Hypothesis I : invariant c.

  Lemma untouched_after ch r k : allowed c who ch -> involves ch r k = false -> untouched c (after c ch) r k.
  Proof.
    intros A X. split.
    - destruct ch; trivial; cbn [after slots slots_after involves] in *; rewrite ?set2_at;
        try (apply orb_false_elim in X as [-> ->]; now trivial).
      + cases; trivial. intros [K%(connected_realm c _ _ I)|K]; [destruct A; congruence|discriminate K].
      + destruct A as (? & ? & _). cases; trivial. intros [|]; congruence.
    - intros p. destruct (becomes_after c who I ch r p A) as [e e' [_ B _ _]|e| | | | | | |];
        try (subst ch; cbn in X; intros [[= ->]|[= ->]]; now rewrite !N.eqb_refl, ?orb_true_r in X).
      + intros [H|H]; apply B; [now destruct e|]. destruct e'; try discriminate H; now destruct e.
      + intros [K|K]; [now destruct e|discriminate K].
  Qed.

  Lemma peer_not_involved ch r k r' j : allowed c who ch -> involves ch r k = false ->
    connects c r k r' j \/ connects c r' j r k -> involves ch r' j = false.
  Proof.
    intros A X C. destruct (involves ch r' j) eqn:Y; [|trivial]. rewrite <- X. clear X.
    destruct ch; try discriminate Y; cbn [involves] in *;
      apply orb_true_iff in Y; rewrite !andb_true_iff, !N.eqb_eq in Y.
    - destruct A as (_ & O & A & _). exfalso.
      destruct C as [[_ _ [S _] _ _ _]|[_ [S _] _ _ _ _]], Y as [[-> ->]|[-> ->]]; congruence.
    - destruct A as [_ (L & P & Q) (B & P' & Q') _ _ _].
      destruct C as [[_ _ (S & <- & <-) _ _ _]|[_ (S & <- & <-) _ _ _ _]], Y as [[-> ->]|[-> ->]];
        try congruence; rewrite ?P, ?Q, ?P', ?Q', !N.eqb_refl, ?orb_true_r; reflexivity.
  Qed.

  Lemma two_slots (ss : store (store slot)) r k s r' j s' : r <> r' ->
    set2 (set2 ss r k s) r' j s' r k = s /\ set2 (set2 ss r k s) r' j s' r' j = s'.
  Proof. intros D%N.eqb_neq. now rewrite !set2_at, !N.eqb_refl, D. Qed.

  Lemma connected_after r k r' j : allowed c who (Connect r k r' j) ->
    let b := after c (Connect r k r' j) in grant_ok b r k /\ grant_ok b r' j.
  Proof.
    intros A b. assert (E := fun r0 p => entry_connect c who r k r' j r0 p A). cbv zeta in E. fold b in E.
    destruct A as (D & O & A & N & W & _).
    assert (S : slots b r k = link (slots c r k) Lending r' j /\ slots b r' j = link (slots c r' j) Borrowing r k)
      by now apply two_slots.
    destruct S as [S S']. clearbody b. assert (D1 := proj2 (N.eqb_neq _ _) D). assert (D2 := D1). rewrite N.eqb_sym in D2.
    assert (C : connects b r k r' j).
    { split; rewrite ?S, ?S'; auto. intros n H. change (n < count (slots c r k)) in H.
      exists (granule_of (trees c r 0 (first_page (slots c r k) + n))).
      change (first_page (link ?s _ _ _)) with (first_page s). rewrite !E, D1, !N.eqb_refl. cbn [andb].
      clear - H. cases; try lia.
      all: now rewrite (N.add_comm (first_page (slots c _ j))), N.add_sub. }
    split; (split; [eauto|]); intros p; rewrite E, ?S, ?S', ?D1, ?D2, N.eqb_refl; cbn [andb]; cases.
    - now split.
    - intros [K _]%(grants_ok c I). unfold is_connected in K. now rewrite O in K.
    - split; [trivial|]. change (covers (slots c r' j) p). unfold covers. now rewrite N.
    - intros [K _]%(grants_ok c I). unfold is_connected in K. now rewrite A in K.
  Qed.

  Lemma disconnected_after r k r' j x y : connects c r k r' j ->
    let b := after c (Disconnect r k r' j x y) in grant_ok b r k /\ grant_ok b r' j.
  Proof.
    intros C b. assert (E := fun r0 p => entry_disconnect c r k r' j x y r0 p C). cbv zeta in E. fold b in E.
    destruct C as [D _ _ N _ _].
    assert (S : slots b r k = unlink (slots c r k) x /\ slots b r' j = unlink (slots c r' j) y) by now apply two_slots.
    destruct S as [S S']. clearbody b. assert (D1 := proj2 (N.eqb_neq _ _) D). assert (D2 := D1). rewrite N.eqb_sym in D2.
    split; (split; [rewrite ?S, ?S'; now destruct x, y|]); intros p; rewrite E, ?D1, ?D2, N.eqb_refl; cbn [andb];
      cases; try discriminate; intros [_ K]%(grants_ok c I); unfold covers in K; rewrite ?N in K; contradiction.
  Qed.

  Lemma grants_after ch r k : allowed c who ch -> grant_ok (after c ch) r k.
  Proof.
    intros A. destruct (involves ch r k) eqn:X.
    - destruct ch; try discriminate X; cbn [involves] in X;
        apply orb_true_iff in X; rewrite !andb_true_iff, !N.eqb_eq in X.
      + destruct X as [[-> ->]|[-> ->]]; now apply connected_after.
      + destruct X as [[-> ->]|[-> ->]]; now apply disconnected_after.
    - apply grant_frame with c; [apply I|now apply untouched_after|].
      intros r' j C. apply untouched_after; [trivial|]. now apply peer_not_involved with r k.
  Qed.
End Change.

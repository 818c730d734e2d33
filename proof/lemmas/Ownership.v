(** What the invariant says of who reaches a granule, and of what it holds when it changes hands. *)

From Redoubt Require Export Simulation.

Lemma one_owner (b : books) g r p r' p' : invariant b ->
  owned (entry_at b r p) = Some g -> owned (entry_at b r' p') = Some g ->
  r' = r /\ p' = p /\ use b r = Rd /\ gpt b g = true.
Proof.
  intros I A B%(data_use b I). assert (U := proj2 (data_use b I _ _ _) A).
  repeat split; try congruence.
  - apply (entry_realm b r p I). intros E. now rewrite E in A.
  - apply not_false_is_true. intros E%(gpt_agrees b I). congruence.
Qed.

Lemma one_address (b : books) g r p r' p' w : invariant b ->
  owned (entry_at b r p) = Some g -> translate b r' p' w = Some g ->
  r' = r /\ p' = p \/ lent_to b r p r' p' w.
Proof.
  intros I U%(data_use b I). unfold translate. generalize (data_use b I g r' p'). rewrite U.
  destruct (entry_at b r' p') as [| |x []|x k|x y j| |d|] eqn:E; intros [_ D] T; try discriminate T.
  - (* Its own page. *) injection (D T). auto.
  - (* Its own, which it lends. *) injection (D T). auto.
  - (* A borrowed page. *)
    right. destruct (borrowed_is_lent _ _ _ _ _ _ I E) as (l & k & C & ? & ? & W & V).
    destruct (w && negb y) eqn:X; [discriminate|]. injection T as ->.
    rewrite U in V. injection V as <- ->.
    exists k, j. do 3 (split; [assumption|]). intros ->. rewrite <- W. now destruct y.
  - (* A shared mapping, which the GPT keeps to the host's granules. *)
    unfold shared_granule in T. cbv zeta in T. destruct (_ && is_hosts _ _) eqn:H; [|discriminate].
    apply andb_true_iff in H as [_ [_ H]%(hosts_granule b I)%stands_for_inv]. congruence.
Qed.

Lemma changes_hands (s : machine) a g : invariant s ->
  use (step s a) g = use s g \/ use (step s a) g = Delegated \/ use s g = Delegated /\ is_fresh s a g.
Proof.
  intros I. destruct (decision_sound s a I) as [A _ _ H].
  unfold is_fresh, step, apply. cbn [ctl control_after book after use memory]. revert A H.
  generalize (fold_left (carry s) (flows (decision s a)) (memory s)).
  generalize (does (decision s a)) (host_input s a). intros ch host m A H.
  destruct (use_step s _ ch g I A) as [?|[[D _]|[? _]]]; auto.
  generalize (memory_gained s _ m (vault s) ch g A D). cbv zeta.
  generalize (memory_after m (vault s) ch g). intros content.
  destruct (use_after s ch g); auto; intros G; right; right; (split; [exact D|]).
  - apply G.
  - now destruct G as (id & -> & _).
  - destruct G as [[? ->]|(n & -> & ->)]; [destruct H; auto|].
    right; right. exists n. split; [apply A|trivial].
Qed.

Section Change.
  Variables (c : control) (who : option N).

  Lemma slots_keep_their_terms ch r k side : allowed c who ch -> ~ acts_for c who r ->
    lends (slots_after c ch r k) = Some side ->
    lends (slots c r k) = Some side /\ wish (slots_after c ch r k) = wish (slots c r k).
  Proof.
    intros A W. destruct ch; auto; cbn [slots_after]; rewrite ?set2_at.
    - cases; [discriminate|auto].
    - cases; auto. now destruct A as (_ & _ & A).
    - destruct A as (_ & O & A & _). unfold lends.
      destruct ((r =? borrower) && _) eqn:X; [|destruct ((r =? lender) && _) eqn:Y; [clear X; rename Y into X|auto]];
        apply andb_true_iff in X as [->%N.eqb_eq ->%N.eqb_eq]; rewrite ?O, ?A; auto.
    - destruct ((r =? borrower) && _); [now destruct free_borrower|].
      destruct ((r =? lender) && _); [now destruct free_lender|auto].
  Qed.

  Lemma connection_is_by_name ch r k : allowed c who ch ->
    is_connected (slots c r k) = false -> is_connected (slots_after c ch r k) = true ->
    peer_name (wish (slots c r k)) = names c (peer (slots_after c ch r k)).
  Proof.
    intros A K. destruct ch; cbn [slots_after]; rewrite ?set2_at; try congruence.
    - cases; [discriminate|congruence].
    - destruct A as (_ & ? & _). cases; congruence.
    - destruct A as (_ & _ & _ & _ & _ & [? ?] & _).
      destruct ((r =? borrower) && _) eqn:X; [|destruct ((r =? lender) && _) eqn:Y; [clear X; rename Y into X|congruence]];
        now apply andb_true_iff in X as [->%N.eqb_eq ->%N.eqb_eq].
    - destruct ((r =? borrower) && _); [now destruct free_borrower|].
      destruct ((r =? lender) && _); [now destruct free_lender|congruence].
  Qed.
End Change.

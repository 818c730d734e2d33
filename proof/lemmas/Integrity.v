(** Others change a realm's pages and registers only where it lets them. *)

From Redoubt Require Export Ownership.

Lemma journal_asks (c : control) who g p ns : who <> Some g -> Forall (honest c who) ns -> forall d,
  (asks_to_change (pending (activities d g)) p -> asks_to_change (request_of c g) p) ->
  asks_to_change (pending (activities (fold_left jot ns d) g)) p -> asks_to_change (request_of c g) p.
Proof.
  intros W. induction 1 as [|n ns H _ IH]; intros d D; [exact D|]. apply IH.
  destruct n; try exact D. cbn [jot activities]. cases; [|exact D]. now destruct H as [|H]; [|apply H].
Qed.

Section Change.
  Variables (c : control) (who : option N).
  Hypothesis I : invariant c.

  Lemma waives_no_more host o r p : sound c who host o -> use c r = Rd -> ~ acts_for c who r ->
    waives (control_after c o) r p -> waives c r p.
  Proof.
    intros [A _ H _] U W [N|[(rec & O & Q)|(k & L & X)]]; cbn [control_after book] in *.
    - left. revert A N. destruct (does o); trivial; cbn [after stages allowed]; cases; trivial; intuition congruence.
    - apply (owns_after c who I _ _ _ A) in O. assert (stages c r = New \/ owns c r rec) as [N|O'].
      { revert A O. destruct (does o); auto; [|tauto]. intros (_ & ? & _) [[_ ->]|]; auto. }
      + now left.
      + right; left. exists rec. split; [exact O'|]. revert Q. apply (journal_asks c who); auto.
        intros E. apply W. now exists rec.
    - right; right. exists k. destruct (slots_keep_their_terms c who _ _ _ _ A W L) as [L' E].
      unfold covers, first_page, count in *. cbn [after slots] in X. rewrite E in X. auto.
  Qed.

  (** Who reaches a private page for writing: its own realm, or one that it lends the page to. *)
  Lemma writer r' p' r p : locate_page c r' p' true = Some (Private r p) -> r' = r /\ p' = p \/ waives c r p.
  Proof.
    unfold locate_page. destruct (entry_at c r' p') as [| |g []|g k|g x j| |d|] eqn:E; try discriminate.
    - intros [= -> ->]. auto.
    - intros [= -> ->]. auto.
    - destruct (borrowed_is_lent _ _ _ _ _ _ I E) as (l & k & [_ (L & _) (B & P & Q) _ _ _] & _ & C & _).
      cbv zeta. rewrite B, P, Q, L. destruct (writable _) eqn:W; [|discriminate]. intros [= <- <-].
      right; right; right. exists k. unfold lends. now rewrite L.
    - destruct (_ <? _); [discriminate|]. now destruct (shared_granule _ _ _).
  Qed.

  Lemma not_a_context r p w r' rec : locate_page c r p w <> Some (Context r' rec).
  Proof.
    unfold locate_page. destruct (entry_at c r p) as [| |g []|g k|g x j| |d|]; try discriminate.
    - cbv zeta. destruct (state (slots c r j)); try discriminate. destruct (state _); try discriminate. now destruct (w && _).
    - destruct (_ <? _); [discriminate|]. now destruct (shared_granule _ _ _).
  Qed.

  Lemma target_cases x l : locate c x = Some l ->
    match l with
    | Host _ => True
    | Private r p => exists rec id p' w, x = Memory rec p' w /\ use c rec = Rec id /\ locate_page c (owner id) p' w = Some l
    | Context _ rec => x = Registers rec
    end.
  Proof.
    destruct x as [g|rec|rec p w]; cbn [locate].
    - destruct (is_hosts c g); [now intros [= <-]|discriminate].
    - destruct (use c rec); try discriminate. now intros [= <-].
    - destruct (use c rec) eqn:U; try discriminate. intros E. destruct l; [trivial|eauto 8|now apply not_a_context in E].
  Qed.

  Lemma flows_spare l fls : Forall (fun fl => locate c (target (move_of fl)) <> Some l) fls ->
    forall d, fold_left (icarry c) fls d l = d l.
  Proof.
    induction 1 as [|fl fls H _ IH]; intros d; [trivial|]. cbn [fold_left]. rewrite IH. unfold icarry. cbv zeta.
    destruct (locate c (source _)); [|trivial]. destruct (locate c (target _)) as [to|]; [|trivial].
    unfold assign. destruct (location_eq_dec l to); congruence.
  Qed.

  Lemma flow_spares_page r p fl : ~ acts_for c who r -> ~ waives c r p -> lawful c who fl ->
    locate c (target (move_of fl)) <> Some (Private r p).
  Proof.
    intros W V L (rec & id & p' & w & T & U & E)%target_cases.
    destruct fl; try discriminate T; injection T as -> <- <-; cbn [lawful] in L;
      (apply writer in E as [[O P]|]; [|contradiction]); assert (owns c r rec) by now exists id.
    - apply W. now exists rec.
    - destruct L as [L|[L _]]; [apply W; now exists rec|]. apply V. right; left. exists rec. now rewrite L.
  Qed.

  Lemma flow_spares_registers r rec fl :
    who <> Some rec -> request_of c rec = Nothing -> runnable (activities c rec) = true -> lawful c who fl ->
    locate c (target (move_of fl)) <> Some (Context r rec).
  Proof.
    intros W Q R L T%target_cases. destruct fl; try discriminate T; injection T as ->; cbn [lawful] in L;
      rewrite ?Q, ?R in L; try easy. now destruct L as [|[[] _]].
  Qed.

  Lemma change_spares_page d ch r p : allowed c who ch -> use_after c ch r = Rd ->
    ~ waives c r p -> p < half (shapes c r) -> kept (entry_at c r p) = true ->
    let e' := entry_at (after c ch) r p in
    lost e' = true \/
    kept e' = true /\ lost (entry_at c r p) = false /\ contents_after d ch (Private r p) = d (Private r p).
  Proof.
    intros A U W P K. cbv zeta.
    assert (E : ch <> EndRealm r) by (intros ->; revert U; cbn [use_after]; unfold set; now rewrite N.eqb_refl).
    assert (D : lost (entry_at c r p) = false ->
      lost (entry_at (after c ch) r p) = true \/ contents_after d ch (Private r p) = d (Private r p)).
    { intros L. destruct ch; auto; cbn [contents_after belongs_to]; unfold assign;
        try (destruct (location_eq_dec _ _) as [X|]; [try discriminate X|now right]).
      - cases; [easy|now right].
      - left. injection X as <- <-. destruct A as (_ & Here & V & [N|S]); [elim W; now left|].
        unfold entry_at at 1. cbn [after trees trees_after]. rewrite entry_one, !N.eqb_refl, S by exact Here.
        now destruct (entry_at c r p) as [[]| | | | | | |]. }
    revert K D. destruct (becomes_after c who I ch r p A) as [e e' [_ _ F _]|e g s x _ L [N| ->]|g old s _ [-> | ->]| | | | | |];
      intros K D; try discriminate K; try (destruct (D eq_refl); now auto).
    - destruct (F K) as [->|[?|[[X|?]|?]]]; try tauto; [|now apply N.lt_nge in P].
      destruct (lost e); [now left|]. destruct (D eq_refl); auto.
    - elim W. now left.
    - left. now destruct e as [[]| | | | | | |].
    - now left.
  Qed.
End Change.

(** [intact], in terms of the ideal machine. *)
Lemma intact_ideal (s : machine) i r p v : invariant s -> simulates s i ->
  intact s r p v <-> lost (entry_at s r p) = true \/ kept (entry_at s r p) = true /\ holds i (Private r p) = v.
Proof.
  intros I [_ [M V]]. unfold intact.
  generalize (fun g H => M _ _ (data_granule s I g r p H)) (V r p). clear.
  destruct (entry_at s r p) as [[]|n|g []|g k| | | |]; cbn; intros M V;
    rewrite ?(M _ eq_refl), ?(V _ eq_refl); clear; intuition discriminate.
Qed.

Lemma step_keeps_page (s : machine) a r p v : invariant s ->
  ~ acts_for s (actor a) r -> use (step s a) r = Rd -> ~ waives s r p -> p < half (shapes s r) ->
  intact s r p v -> intact (step s a) r p v.
Proof.
  intros I W U V P. assert (S := abstract_simulates s I). destruct (decision_sound s a I) as [A L _ _].
  rewrite (intact_ideal s _ r p v I S), (intact_ideal _ _ r p v (step_invariant s a I) (step_simulates s _ a I S)).
  intros H. assert (K : kept (entry_at s r p) = true).
  { destruct H as [H|[H _]]; [|exact H]. now destruct (entry_at s r p) as [[]| |? []| | | | |]. }
  unfold istep. destruct (same_inputs s _ a I S) as (_ & _ & <-). revert A L U. unfold step.
  generalize (decision s a). intros o A L U.
  destruct (change_spares_page s _ I (fold_left (icarry s) (flows o) (holds (abstract s))) _ r p A U V P K)
    as [X|(K' & X & D)]; [now left|right].
  split; [exact K'|]. destruct H as [H|[_ <-]]; [congruence|]. etransitivity; [exact D|].
  apply flows_spare. revert L. apply Forall_impl. intros fl. now apply flow_spares_page.
Qed.

Lemma run_keeps_page r p v actions : forall s : machine, invariant s -> use s r = Rd ->
  rests r s actions -> outlasts r s actions -> ~ waives s r p -> p < half (shapes s r) ->
  intact s r p v -> intact (run s actions) r p v.
Proof.
  induction actions as [|a rest IH]; intros s I U R O V P H; [exact H|].
  destruct R as [W R], O as [U' O].
  assert (S := decision_sound s a I). apply (IH (step s a)); [now apply step_invariant|exact U'|exact R|exact O| | |].
  - intros X. apply V. exact (waives_no_more s _ I _ _ r p S U W X).
  - rewrite <- (proj1 (realm_stays s _ _ r (change_allowed _ _ _ _ S) U)) in P. exact P.
  - now apply step_keeps_page.
Qed.

Lemma step_keeps_registers (s : machine) a rec id : invariant s -> use s rec = Rec id ->
  actor a <> Some rec -> request_of s rec = Nothing -> runnable (activities s rec) = true ->
  memory (step s a) (vcpu id) = memory s (vcpu id).
Proof.
  intros I U W Q R. destruct (abstract_simulates s I) as [_ S]. destruct (decision_sound s a I) as [A L _ _].
  destruct (rec_parts s I _ _ U) as (_ & V & _).
  assert (X : stands_for s (vcpu id) = Some (Context (owner id) rec)) by (unfold stands_for; now rewrite V).
  unfold step, apply. cbn [memory]. rewrite (memory_frame s _ _ _ _ _ A) by congruence.
  rewrite (proj1 (flows_represent s I _ _ _ _ S) _ _ X), (proj1 S _ _ X).
  apply flows_spare. revert L. apply Forall_impl. intros fl. now apply flow_spares_registers.
Qed.

(** On the ideal machine a realm's data reaches others only when it is declassified. By the
    simulation, the same holds on the real one. *)

From Redoubt Require Export Ownership.

Definition agree v (d d' : contents) := forall l, hides v l = false -> d l = d' l.

Lemma agree_assign v d d' l x x' :
  agree v d d' -> (hides v l = false -> x = x') -> agree v (assign d l x) (assign d' l x').
Proof. intros A E y H. unfold assign. destruct (location_eq_dec y l) as [->|]; auto. Qed.

Lemma flows_agree v b w w' fls : invariant b -> forall m m' d d',
  represents b m w d -> represents b m' w' d' -> agree v d d' -> let_out v b m fls = let_out v b m' fls ->
  agree v (fold_left (icarry b) fls d) (fold_left (icarry b) fls d').
Proof.
  intros I. induction fls as [|fl rest IH]; intros m m' d d' R R' A E; [exact A|].
  cbn [fold_left let_out] in *. injection E as E Rest.
  apply (IH (carry b m fl) (carry b m' fl)); auto using carry_represents.
  clear IH Rest. revert E. unfold icarry, is_secret. cbv zeta. generalize (move_of fl). intros mv.
  generalize (physical_locates b I (source mv)) (physical_locates b I (target mv)).
  destruct (physical b (source mv)) as [from|], (locate b (source mv)) as [from'|]; try easy.
  destruct (physical b (target mv)) as [to|], (locate b (target mv)) as [to'|]; try easy.
  cbn [correspond]. intros F _. rewrite (proj1 R _ _ F), (proj1 R' _ _ F). intros E.
  apply agree_assign; [exact A|]. intros T. rewrite T in E. rewrite (A _ T). f_equal.
  destruct (hides v from') eqn:S; [exact E|now rewrite (A _ S)].
Qed.

Lemma change_agrees v d d' ch : agree v d d' -> agree (victim_after v ch) (contents_after d ch) (contents_after d' ch).
Proof.
  intros A. destruct ch; try exact A; try (now apply agree_assign).
  intros l H. cbn [contents_after]. destruct (belongs_to r l) eqn:B; [trivial|]. apply A.
  destruct v as [r0|]; [|trivial]. cbn [victim_after] in H. now destruct (N.eqb_spec r r0) as [<-|].
Qed.

Lemma public_fetch v (i i' : ideal) x : ictl i = ictl i' -> agree v (holds i) (holds i') ->
  match x with Some x => is_secret v i x | None => false end = false -> ifetch i x = ifetch i' x.
Proof.
  intros C A. destruct x as [x|]; [|trivial]. unfold ifetch, is_secret. rewrite <- C. destruct (locate i x); auto.
Qed.

Lemma page_read_is_public v b a : match page_read a with Some x => is_secret v b x | None => false end = false.
Proof.
  assert (H : forall g, is_secret v b (HostPage g) = false).
  { intros g. unfold is_secret. cbn [locate]. destruct (is_hosts b g); now destruct v. }
  destruct a as [[]| | |]; cbn [page_read]; trivial.
Qed.

(** Two real machines whose ideal ones differ only in what the victim holds. *)
Record alike v (s s' : machine) : Prop := {
  first_is_sound : invariant s;
  same_control : ctl s = ctl s';
  ideals_agree : exists i i', simulates s i /\ simulates s' i' /\ agree v (holds i) (holds i')
}.

Lemma abstract_agrees r (s s' : machine) :
  invariant s -> differ_only_in r s s' -> agree (Some r) (holds (abstract s)) (holds (abstract s')).
Proof.
  intros I (C & M & V) l H. specialize (fun g => M g l). cbn [abstract holds]. rewrite <- C. destruct l as [g|r' p|r' rec].
  - destruct (use s g) eqn:U; trivial. apply M; [|trivial]. unfold stands_for. now rewrite U.
  - generalize (fun g => data_granule s I g r' p). destruct (entry_at s r' p); cbn [owned]; auto.
    intros _. now apply V, N.eqb_neq.
  - destruct (use s rec) eqn:U; trivial. destruct (N.eqb_spec (owner id) r') as [<-|]; [|trivial].
    apply M; [|trivial]. unfold stands_for. now destruct (rec_parts s I _ _ U) as (_ & -> & _).
Qed.

Lemma differing_are_alike r (s s' : machine) :
  invariant s -> differ_only_in r s s' -> alike (Some r) s s'.
Proof.
  intros I D. assert (C := proj1 D). split; trivial. exists (abstract s), (abstract s').
  split; [now apply abstract_simulates|]. split; [|now apply abstract_agrees].
  apply abstract_simulates. now rewrite <- C.
Qed.

(** Alike machines decide alike, unless the victim makes different calls on them. *)
Lemma same_decision v s s' a : alike v s s' -> shown_call v s a = shown_call v s' a ->
  observe s a = observe s' a /\ decision s a = decision s' a.
Proof.
  intros [I C (i & i' & S & S' & A)] Call.
  assert (I' : invariant s') by now rewrite <- C.
  assert (Ci : ictl i = ictl i') by (destruct S, S'; congruence).
  assert (H : host_input s a = host_input s' a).
  { unfold host_input. rewrite (same_fetch s i _ I S), (same_fetch s' i' _ I' S').
    apply (public_fetch v); auto using page_read_is_public. }
  assert (K : call_input s a = call_input s' a).
  { unfold shown_call in Call. rewrite <- C in Call.
    destruct (match call_read s a with Some _ => _ | None => _ end) eqn:X; [exact Call|].
    unfold call_input. f_equal. rewrite (same_fetch s i _ I S), (same_fetch s' i' _ I' S'), <- C.
    apply (public_fetch v); trivial. now rewrite <- (proj1 S). }
  unfold observe, decision. now rewrite H, K, C.
Qed.

(** They stay alike, unless the step lets out different words on them. *)
Lemma stay_alike v s s' a : alike v s s' -> decision s a = decision s' a ->
  shown_words v s a = shown_words v s' a ->
  alike (victim_after v (does (decision s a))) (step s a) (step s' a).
Proof.
  intros [I C (i & i' & S & S' & A)] D Out. unfold shown_words in Out. rewrite <- D, <- C in Out.
  assert (I' : invariant s') by now rewrite <- C.
  assert (Ci : ictl i = ictl i') by (destruct S, S'; congruence).
  split; [now apply step_invariant|unfold step, apply; cbn [ctl]; now rewrite <- D, C|].
  exists (istep i a), (istep i' a). do 2 (split; [now apply step_simulates|]). unfold istep.
  destruct (same_inputs s i a I S) as (_ & _ & <-), (same_inputs s' i' a I' S') as (_ & _ & <-).
  rewrite <- D. unfold iapply. cbn [holds]. rewrite <- Ci.
  destruct S as [<- R], S' as [_ R']. rewrite <- C in R'.
  apply change_agrees. now apply (flows_agree v s _ _ _ I _ _ _ _ R R').
Qed.

Lemma cons_inj {A} (x y : A) l l' : x :: l = y :: l' -> x = y /\ l = l'.
Proof. now intros [= -> ->]. Qed.

Lemma noninterference actions : forall v s s', alike v s s' ->
  declassified v s actions = declassified v s' actions ->
  observations s actions = observations s' actions.
Proof.
  induction actions as [|a rest IH]; intros v s s' A E; [trivial|].
  cbn [declassified observations] in *. apply cons_inj in E as [[Call Out]%pair_equal_spec Rest].
  destruct (same_decision v s s' a A Call) as [-> D]. rewrite <- D in Rest.
  f_equal. exact (IH _ _ _ (stay_alike v s s' a A D Out) Rest).
Qed.

(** * Others cannot declassify for a realm *)

Definition is_bystander (v : victim) (b : books) who :=
  forall r, v = Some r -> ~ acts_for b who r /\ lends_nothing b r.

Section Bystander.
  Variables (v : victim) (c : control) (rec : N).
  Hypothesis B : is_bystander v c (Some rec).

  Lemma is_another id r : use c rec = Rec id -> v = Some r -> (owner id =? r) = false.
  Proof.
    intros U [W _]%B. apply N.eqb_neq. intros O. apply W. exists rec. split; [trivial|]. now exists id.
  Qed.

  Lemma public_registers : is_secret v c (Registers rec) = false.
  Proof.
    unfold is_secret. cbn [locate]. generalize is_another.
    destruct (use c rec), v; cbn [hides belongs_to]; auto.
  Qed.

  Lemma public_memory p w : is_secret v c (Memory rec p w) = false.
  Proof.
    unfold is_secret. cbn [locate]. generalize is_another B.
    destruct v as [r|]; [|now destruct (use c rec); try destruct (locate_page _ _ _ _)].
    intros Own [_ L]%(fun H => H r eq_refl). destruct (use c rec); trivial.
    specialize (Own id r eq_refl eq_refl). unfold locate_page.
    destruct (entry_at c (owner id) p) as [| |g []|g k|g x j| |d|]; trivial.
    - (* A borrowed page is a lender's, and the victim is none. *)
      cbv zeta. destruct (state (slots c (owner id) j)); trivial.
      destruct (state _) eqn:Lending; trivial. destruct (w && _); trivial.
      apply N.eqb_neq. intros <-. eapply L. unfold lends. now rewrite Lending.
    - destruct (_ <? _); trivial. now destruct (shared_granule _ _ _).
  Qed.
End Bystander.

Lemma no_words_shown v (c : control) who fls : is_bystander v c who -> Forall (lawful c who) fls ->
  forall m, let_out v c m fls = map (fun _ => []) fls.
Proof.
  intros B. induction 1 as [|fl fls L _ IH]; intros m; [trivial|].
  cbn [let_out map]. rewrite IH. f_equal.
  set (mv := move_of fl).
  enough (is_secret v c (source mv) && negb (is_secret v c (target mv)) = false) as ->
    by now destruct (physical c (source mv)), (physical c (target mv)).
  (* A flow either stays in one place, or takes from the REC whose step it is. *)
  subst mv. destruct fl; cbn [move_of source target lawful] in *; rewrite ?andb_negb_r; trivial; subst who;
    now rewrite ?(public_registers v c rec B), ?(public_memory v c rec B).
Qed.

Lemma no_call_shown v (s : machine) a : is_bystander v s (actor a) -> shown_call v s a = [].
Proof.
  unfold shown_call. destruct a as [| | |rec []]; trivial. cbn [call_read actor]. intros B.
  destruct (run_page s rec); trivial. now rewrite public_registers.
Qed.

Lemma nothing_shown r actions : forall v s s', v = None \/ v = Some r -> alike v s s' ->
  lends_nothing s r -> rests r s actions -> observations s actions = observations s' actions.
Proof.
  induction actions as [|a rest IH]; intros v s s' V A L R; [trivial|]. destruct R as [W R].
  assert (C := same_control _ _ _ A).
  destruct (decision_sound s a (first_is_sound _ _ _ A)) as [Allowed Lawful _ _].
  assert (B : is_bystander v s (actor a)) by (intros r' ->; now destruct V as [|[= ->]]).
  destruct (same_decision v s s' a A) as [O D]; [now rewrite !no_call_shown by now rewrite <- ?C|].
  cbn [observations]. rewrite O. f_equal. eapply IH; [|apply (stay_alike v s s' a A D)| |exact R].
  - destruct V as [-> | ->], (does _); cbn [victim_after]; auto. destruct (_ =? r); auto.
  - unfold shown_words. now rewrite <- D, <- C, !(no_words_shown v s _ _ B Lawful).
  - intros k [H _]%(slots_keep_their_terms s _ _ r k true Allowed W). exact (L k H).
Qed.

(** The real machine simulates the ideal one. *)

From Redoubt Require Export Preserved Sound.

Lemma stands_for_inv b g l : stands_for b g = Some l ->
  match l with
  | Host x => x = g /\ use b g = Undelegated
  | Private r p => use b g = Data r p
  | Context r rec => use b g = Regs r rec
  end.
Proof. unfold stands_for. destruct (use b g); try discriminate; intros [= <-]; auto. Qed.

Section Books.
  Variable b : books.
  Hypothesis I : invariant b.

  Lemma one_granule g g' l : stands_for b g = Some l -> stands_for b g' = Some l -> g = g'.
  Proof.
    intros A%stands_for_inv B%stands_for_inv. destruct l.
    - destruct A, B. congruence.
    - apply (data_use b I) in A, B. congruence.
    - destruct (regs_rec b I _ _ _ A) as (? & ? & ? & _), (regs_rec b I _ _ _ B) as (? & ? & ? & _). congruence.
  Qed.

  Lemma hosts_granule g : is_hosts b g = true -> stands_for b g = Some (Host g).
  Proof. intros [_ H%negb_true_iff%(gpt_agrees b I)]%andb_true_iff. unfold stands_for. now rewrite H. Qed.

  Lemma data_granule g r p : owned (entry_at b r p) = Some g -> stands_for b g = Some (Private r p).
  Proof. intros H%(data_use b I). unfold stands_for. now rewrite H. Qed.

  Definition correspond (g : option N) (l : option location) :=
    match g, l with Some g, Some l => stands_for b g = Some l | None, None => True | _, _ => False end.

  (** The heart of it: the hardware reaches the granule that stands for the ideal location. *)
  Lemma translate_locates r p w : correspond (translate b r p w) (locate_page b r p w).
  Proof.
    unfold translate, locate_page. generalize (entry_fits b I r p).
    destruct (entry_at b r p) as [| |g []|g k|g x j| |d|] eqn:E; intros F; try exact Logic.I.
    - apply data_granule. now rewrite E.
    - apply data_granule. now rewrite E.
    - destruct (borrowed_is_lent _ _ _ _ _ _ I E) as (r' & k & [_ (L & _) (B & P & Q) _ _ _] & _ & _ & -> & U).
      cbv zeta. rewrite B, P, Q, L. destruct (w && _); [exact Logic.I|]. cbn. unfold stands_for. now rewrite U.
    - apply N.ltb_ge in F. rewrite F. unfold shared_granule. cbv zeta. destruct (_ && is_hosts _ _) eqn:H; [|exact Logic.I].
      apply andb_true_iff in H as [_ H]. now apply hosts_granule.
  Qed.

  Lemma physical_locates x : correspond (physical b x) (locate b x).
  Proof.
    destruct x as [g|rec|rec p w]; cbn [physical locate].
    - destruct (is_hosts b g) eqn:H; [now apply hosts_granule|exact Logic.I].
    - destruct (use b rec) eqn:U; try exact Logic.I. destruct (rec_parts b I _ _ U) as (_ & V & _).
      cbn. unfold stands_for. now rewrite V.
    - destruct (use b rec); try exact Logic.I. apply translate_locates.
  Qed.

  Lemma carry_represents m v d fl : represents b m v d -> represents b (carry b m fl) v (icarry b d fl).
  Proof.
    intros R. unfold carry, icarry. cbv zeta. generalize (move_of fl). intros mv.
    generalize (physical_locates (source mv)) (physical_locates (target mv)).
    destruct (physical b (source mv)) as [from|], (locate b (source mv)) as [from'|]; try easy.
    destruct (physical b (target mv)) as [to|], (locate b (target mv)) as [to'|]; try easy.
    cbn [correspond]. intros F T. destruct R as [M V]. rewrite (M _ _ F), (M _ _ T). unfold assign. split.
    - intros g l S. cases; destruct (location_eq_dec l to') as [->|]; auto; [congruence|].
      now elim n; apply one_granule with to'.
    - intros r p version E. destruct (location_eq_dec _ to') as [<-|]; [|auto].
      apply stands_for_inv, (data_use b I) in T. now rewrite E in T.
  Qed.

  Lemma flows_represent v fls : forall m d,
    represents b m v d -> represents b (fold_left (carry b) fls m) v (fold_left (icarry b) fls d).
  Proof. induction fls; cbn [fold_left]; auto using carry_represents. Qed.
End Books.

Section Change.
  Variables (c : control) (who : option N).
  Hypothesis I : invariant c.

  Lemma memory_frame m v ch x : allowed c who ch -> use c x <> Delegated -> memory_after m v ch x = m x.
  Proof.
    intros A U. destruct ch; trivial; cbn [memory_after allowed] in *; unpack; cases; trivial; elim U; trivial;
      match goal with H : forall _, _ -> _ |- _ => now apply H end.
  Qed.

  Lemma memory_gained m v ch x : allowed c who ch -> use c x = Delegated ->
    let content := memory_after m v ch x in
    match use_after c ch x with
    | Delegated => True
    | Undelegated => ch = Undelegate x /\ content = zeros
    | Data r p => (exists s, ch = AddPage r p x s content) \/ exists n, ch = PageIn r p x n /\ content = v r n
    | Regs r rec => exists id, ch = NewRec rec id content /\ owner id = r
    | _ => content = zeros
    end.
  Proof. intros _ U. destruct ch; cbn [use_after memory_after]; cases; rewrite ?U; eauto. Qed.

  Lemma contents_frame d ch g l : allowed c who ch -> stands_for c g = Some l -> contents_after d ch l = d l.
  Proof.
    intros A S%stands_for_inv. destruct ch; trivial; cbn [contents_after]; unfold assign;
      try (destruct (location_eq_dec _ _) as [->|]; [exfalso|trivial]).
    - destruct S as [-> S]. cbn in A. congruence.
    - destruct l as [|r0 p|r0 rec]; cbn [belongs_to]; cases; trivial; exfalso.
      + apply (data_use c I) in S. generalize (ending_realm_is_blank c who r p I A). now destruct (entry_at c r p).
      + destruct (regs_rec c I _ _ _ S) as (id & U & _ & O). destruct A as (_ & Z & _).
        now apply (idle_realm c r rec id (count_ok c I r)).
    - destruct (regs_rec c I _ _ _ S) as (? & ? & _). destruct A as (_ & _ & ? & _). congruence.
    - apply (data_use c I) in S. destruct A as (_ & _ & L & _). now destruct (entry_at c r p).
  Qed.

  Lemma change_represents m v d ch : allowed c who ch -> represents c m v d ->
    represents (after c ch) (memory_after m v ch) (vault_after c m v ch) (contents_after d ch).
  Proof.
    intros A [M V]. split.
    - intros g l. unfold stands_for. cbn [after use]. destruct (use_step c who ch g I A) as [E|[[D _]|[-> _]]]; [| |discriminate].
      + rewrite E. intros S. rewrite (contents_frame d ch g l A S), memory_frame; auto. intros X. now rewrite X in S.
      + generalize (memory_gained m v ch g A D). cbv zeta. generalize (memory_after m v ch g). intros x.
        destruct (use_after c ch g); try discriminate; intros G [= <-].
        * destruct G as [-> ->]. cbn [contents_after]. unfold assign. now destruct (location_eq_dec _ _).
        * destruct G as (id & -> & <-). cbn [contents_after]. unfold assign. now destruct (location_eq_dec _ _).
        * destruct G as [[s ->]|(n & -> & ->)]; [|apply V, A].
          cbn [contents_after]. unfold assign. now destruct (location_eq_dec _ _).
    - intros r p n E. generalize (becomes_after c who I ch r p A). rewrite E. intros B.
      inversion B as [e e' [_ S _ _]| | |g G Old| | | | |]; subst.
      + assert (Old : entry_at c r p = PagedOut n) by (symmetry; apply S, orb_true_r). clear B S.
        generalize (entry_fits c I r p). rewrite Old. intros F. cbn [fits] in F. specialize (V _ _ _ Old).
        destruct ch; try exact V; cbn [vault_after contents_after belongs_to]; unfold assign;
          try (destruct (location_eq_dec _ _) as [X|]; [try discriminate X|exact V]).
        * cases; [|exact V]. revert E. unfold entry_at. cbn [after trees trees_after]. unfold set.
          now rewrite N.eqb_refl, (view_of_no_tables bare).
        * injection X as <- <-. revert E. unfold entry_at. cbn [after trees trees_after].
          now rewrite entry_one, !N.eqb_refl by apply A.
        * cases; try exact V. clear - F. lia.
      + cbn [vault_after contents_after]. rewrite set2_at, !N.eqb_refl. apply M, data_granule; [exact I|now rewrite <- Old].
  Qed.
End Change.

Lemma decision_sound (s : machine) a : invariant s -> sound s (actor a) (host_input s a) (decision s a).
Proof. intros I. now apply decide_sound. Qed.

Lemma step_invariant (s : machine) a : invariant s -> invariant (step s a).
Proof. intros I. exact (invariant_after s _ I _ (change_allowed _ _ _ _ (decision_sound s a I))). Qed.

Lemma run_invariant actions : forall s : machine, invariant s -> invariant (run s actions).
Proof. induction actions as [|a rest IH]; intros s I; [exact I|]. now apply (IH (step s a)), step_invariant. Qed.

Lemma reachable_invariant s : reachable s -> invariant s.
Proof. intros (granules & content & actions & ->). apply run_invariant, first_invariant. Qed.

Lemma same_fetch (s : machine) i x : invariant s -> simulates s i -> fetch s x = ifetch i x.
Proof.
  intros I [C [M _]]. destruct x as [x|]; [|trivial]. unfold fetch, ifetch. rewrite <- C.
  generalize (physical_locates s I x). destruct (physical s x), (locate s x); try easy. apply M.
Qed.

Lemma same_inputs (s : machine) i a : invariant s -> simulates s i ->
  host_input s a = ihost_input i a /\ call_input s a = icall_input i a /\ decision s a = idecision i a.
Proof.
  intros I S. unfold decision, idecision, host_input, ihost_input, call_input, icall_input.
  rewrite !(same_fetch s i _ I S), (proj1 S). auto.
Qed.

Lemma step_simulates (s : machine) i a : invariant s -> simulates s i -> simulates (step s a) (istep i a).
Proof.
  intros I S. unfold step, istep. destruct (same_inputs s i a I S) as (_ & _ & <-). destruct S as [C R].
  unfold iapply. rewrite <- C. split; [reflexivity|].
  apply (change_represents s (actor a) I); [apply (decision_sound s a I)|]. now apply flows_represent.
Qed.

Lemma run_simulates actions : forall (s : machine) i, invariant s -> simulates s i ->
  exists i', ideal_run i actions (observations s actions) i' /\ simulates (run s actions) i'.
Proof.
  induction actions as [|a rest IH]; intros s i I S; [exists i; split; [constructor|exact S]|].
  destruct (IH _ _ (step_invariant s a I) (step_simulates s i a I S)) as (i' & Run & S'). exists i'. split; [|exact S'].
  cbn [observations]. unfold observe. generalize (flows_lawful _ _ _ _ (decision_sound s a I)).
  destruct (same_inputs s i a I S) as (-> & -> & ->). rewrite (proj1 S). intros L. now apply ideal_step.
Qed.

Lemma boot_simulates granules content : simulates (boot granules content) (iboot granules content).
Proof.
  split; [reflexivity|split]; [now intros g l [= <-]|]. intros r p n. unfold entry_at. now rewrite view_of_no_tables.
Qed.

(** The ideal machine that a real one stands for. *)
Definition abstract (s : machine) := Build_ideal s (fun l =>
  match l with
  | Host g => match use s g with Undelegated => memory s g | _ => zeros end
  | Private r p =>
      match entry_at s r p with
      | PagedOut n => vault s r n
      | e => match owned e with Some g => memory s g | None => zeros end
      end
  | Context r rec =>
      match use s rec with Rec id => if owner id =? r then memory s (vcpu id) else zeros | _ => zeros end
  end).

Lemma abstract_simulates (s : machine) : invariant s -> simulates s (abstract s).
Proof.
  intros I. split; [reflexivity|split]; cbn [abstract holds].
  - intros g l S%stands_for_inv. destruct l as [x|r p|r rec].
    + now destruct S as [-> ->].
    + apply (data_use s I) in S. destruct (entry_at s r p); try discriminate; now injection S as ->.
    + destruct (regs_rec s I _ _ _ S) as (id & -> & -> & ->). now rewrite N.eqb_refl.
  - now intros r p n ->.
Qed.

(** What an allowed change can do to the entry of a page. Each granule keeps one owner. *)

From Redoubt Require Export Forest.

Lemma connects_lent b r k r' j p :
  connects b r k r' j -> covers (slots b r k) p -> exists g, entry_at b r p = Lent g k.
Proof.
  unfold covers. intros C H. destruct (same_pages _ _ _ _ _ C (p - first_page (slots b r k))) as (g & E & _); [lia|].
  exists g. rewrite <- E. f_equal. lia.
Qed.

Lemma connects_borrowed b r k r' j p :
  connects b r k r' j -> covers (slots b r' j) p -> exists g,
  entry_at b r' p = Borrowed g (writable (wish (slots b r k))) j /\
  entry_at b r (first_page (slots b r k) + (p - first_page (slots b r' j))) = Lent g k.
Proof.
  unfold covers. intros C H. rewrite (same_count _ _ _ _ _ C) in H.
  destruct (same_pages _ _ _ _ _ C (p - first_page (slots b r' j))) as (g & L & E); [lia|].
  exists g. split; [|exact L]. rewrite <- E. f_equal. lia.
Qed.

Lemma entry_one b r p x r0 p0 : present (trees b r) 0 p = true ->
  view (put_pages (trees b) r p 1 (fun _ => x) r0) p0 = if (r0 =? r) && (p0 =? p) then x else entry_at b r0 p0.
Proof.
  intros P. rewrite view_put_pages, within_one; [trivial|]. intros q H. now replace q with p by lia.
Qed.

Lemma entry_two b r first f r' first' f' n r0 p : r <> r' ->
  (forall q, first <= q < first + n -> present (trees b r) 0 q = true) ->
  (forall q, first' <= q < first' + n -> present (trees b r') 0 q = true) ->
  view (put_pages (put_pages (trees b) r first n f) r' first' n f' r0) p =
  if (r0 =? r') && within first' n p then f' p
  else if (r0 =? r) && within first n p then f p else entry_at b r0 p.
Proof.
  intros D P P'. rewrite !view_put_pages; trivial.
  unfold put_pages, set. now destruct (N.eqb_spec r' r); [congruence|].
Qed.

Lemma paged_out_present b r p v : entry_at b r p = PagedOut v -> present (trees b r) 0 p = true.
Proof. unfold entry_at. intros E. apply special_present. now rewrite E. Qed.

Lemma entry_connect (c : control) who r k r' j r0 p : allowed c who (Connect r k r' j) ->
  let s := slots c r k in
  let to := first_page (slots c r' j) in
  entry_at (after c (Connect r k r' j)) r0 p =
  if (r0 =? r') && within to (count s) p
  then Borrowed (granule_of (trees c r 0 (first_page s + (p - to)))) (writable (wish s)) j
  else if (r0 =? r) && within (first_page s) (count s) p then Lent (granule_of (trees c r 0 p)) k
  else entry_at c r0 p.
Proof.
  intros (D & _ & _ & N & _ & _ & L & B). cbv zeta. unfold entry_at at 1. cbn [after trees trees_after].
  rewrite entry_two; trivial; intros q H; [now apply L|]. rewrite <- N in H. now apply B.
Qed.

Lemma entry_disconnect b r k r' j x y r0 p : connects b r k r' j ->
  let s := slots b r k in
  entry_at (after b (Disconnect r k r' j x y)) r0 p =
  if (r0 =? r') && within (first_page (slots b r' j)) (count s) p then Unassigned Empty
  else if (r0 =? r) && within (first_page s) (count s) p then Assigned (granule_of (trees b r 0 p)) Ram
  else entry_at b r0 p.
Proof.
  intros C. cbv zeta. unfold entry_at at 1. cbn [after trees trees_after].
  rewrite entry_two; trivial; [apply C| |]; intros q H; apply special_present; fold (entry_at b r q) (entry_at b r' q).
  - now destruct (connects_lent _ _ _ _ _ q C H) as [g ->].
  - rewrite <- (same_count _ _ _ _ _ C) in H. now destruct (connects_borrowed _ _ _ _ _ q C H) as (g & -> & _).
Qed.

Inductive becomes (c : control) (ch : change) (r p : N) : entry -> entry -> Prop :=
| Stays e e' :
    mild (open c r p \/ ch = EndRealm r) (half (shapes c r) <= p /\ use c r = Rd) e e' ->
    becomes c ch r p e e'
| Added e g s x : ch = AddPage r p g s x -> is_live e = false ->
    stages c r = New \/ s = ripas_or_empty e -> becomes c ch r p e (Assigned g s)
| Dropped g old s : ch = DropPage r p g s -> old = Empty \/ s = Destroyed ->
    becomes c ch r p (Assigned g old) (Unassigned s)
| GoesOut g : ch = PageOut r p g -> becomes c ch r p (Assigned g Ram) (PagedOut (last_version c r + 1))
| ComesIn g v : ch = PageIn r p g v -> becomes c ch r p (PagedOut v) (Assigned g Ram)
| IsLent g k r' j : ch = Connect r k r' j -> becomes c ch r p (Assigned g Ram) (Lent g k)
| IsBorrowed g w r' k j : ch = Connect r' k r j -> becomes c ch r p (Unassigned Empty) (Borrowed g w j)
| IsRegained g k r' j x y : ch = Disconnect r k r' j x y -> becomes c ch r p (Lent g k) (Assigned g Ram)
| IsReturned g w r' k j x y :
    ch = Disconnect r' k r j x y -> becomes c ch r p (Borrowed g w j) (Unassigned Empty).

Lemma unchanged c ch r p e : becomes c ch r p e e.
Proof. apply Stays, mild_refl. Qed.

Section Change.
  Variables (c : control) (who : option N).
  Hypothesis I : invariant c.

  Lemma reshaped ch r0 r p t :
    trees_after c ch = set (trees c) r0 t ->
    (mild (open c r0 p \/ ch = EndRealm r0) (half (shapes c r0) <= p /\ use c r0 = Rd) (entry_at c r0 p) (view t p)) ->
    becomes c ch r p (entry_at c r p) (entry_at (after c ch) r p).
  Proof.
    intros E M. unfold entry_at at 2. cbn [after trees]. rewrite E. unfold set.
    destruct (N.eqb_spec r r0) as [->|]; [now apply Stays|apply unchanged].
  Qed.

  Lemma first_tree_blank sh p : view (first_tree sh) p = Unassigned Empty \/ view (first_tree sh) p = UnassignedNs.
  Proof.
    apply (view_all (fun e => e = Unassigned Empty \/ e = UnassignedNs)); auto.
    - intros e o [-> | ->]; auto.
    - intros h i _. now destruct (first_tree_at sh h i) as [[-> _]|[? _]].
    - destruct (first_tree_at sh 0 p) as [(_ & X & _)|[[-> | ->] _]]; trivial. clear - X. lia.
  Qed.

  Lemma becomes_after ch r p : allowed c who ch ->
    becomes c ch r p (entry_at c r p) (entry_at (after c ch) r p).
  Proof.
    intros A. assert (Z := fun r => no_table_of_pages c r p I). destruct ch; try apply unchanged.
    - eapply reshaped; [reflexivity|]. rewrite (no_realm_no_entry c r0 p I) by (destruct A; congruence).
      destruct (first_tree_blank sh p) as [-> | ->]; now apply mild_blank.
    - eapply reshaped; [reflexivity|]. rewrite (view_of_no_tables bare) by reflexivity.
      apply mild_blank; try easy; [exact (ending_realm_is_blank c who r0 p I A)|auto].
    - eapply reshaped; [reflexivity|]. destruct A as (U & _ & [[k ->]%height_above L] & P & T).
      assert (H := low_enough _ _ (formed c I r0 U)).
      apply view_unfolded; trivial; [clear - L H; lia|]. intros j. apply no_children; trivial; [apply I|clear - L; lia].
    - eapply reshaped; [reflexivity|]. destruct A as (G & L & E & M).
      assert (U := table_realm c I _ _ _ _ G). destruct (formed c I r0 U) as [H _ Hangs].
      destruct (Hangs _ _ _ G) as [[k ->]%height_above [X|[_ P]]]; [clear - X L; lia|].
      rewrite N.add_sub in M.
      apply view_folded; trivial; [clear - L H; lia|now apply is_table_iff|now rewrite G|].
      intros J. generalize (M _ J p eq_refl). apply mild_weaken; auto.
    - eapply reshaped; [reflexivity|]. apply view_relabel; trivial.
      + intros i g. now apply relabel_tables with who.
      + intros W. destruct A as [U M]. generalize (M _ W p eq_refl). apply mild_weaken; auto.
    - destruct A as (_ & P & L & S). unfold entry_at at 2. cbn [after trees trees_after].
      rewrite entry_one by exact P. cases; try apply unchanged. now eapply Added.
    - destruct A as (P & old & E & S). unfold entry_at at 2. cbn [after trees trees_after].
      rewrite entry_one by exact P. cases; try apply unchanged. rewrite E. now apply Dropped.
    - destruct A as (P & E). unfold entry_at at 2. cbn [after trees trees_after].
      rewrite entry_one by exact P. cases; try apply unchanged. rewrite E. now apply GoesOut.
    - destruct A as (_ & E). unfold entry_at at 2. cbn [after trees trees_after].
      rewrite entry_one by exact (paged_out_present _ _ _ _ E). cases; try apply unchanged.
      rewrite E. now apply ComesIn.
    - rewrite (entry_connect c who) by exact A. destruct A as (_ & _ & _ & N & _ & _ & L & B).
      destruct ((r =? borrower) && _) eqn:X; [revert X; cases; try discriminate; intros _|].
      + destruct (B p) as [_ ->]; [unfold covers; now rewrite N|]. now eapply IsBorrowed.
      + clear X. cases; try apply unchanged. destruct (L p) as (P & g & E); [assumption|].
        rewrite <- (view_present _ _ P). fold (entry_at c lender p). rewrite E. now eapply IsLent.
    - rewrite entry_disconnect by exact A.
      destruct ((r =? borrower) && _) eqn:X; [revert X; cases; try discriminate; intros _|].
      + destruct (connects_borrowed _ _ _ _ _ p A) as (g & -> & _); [|now eapply IsReturned].
        unfold covers. now rewrite (same_count _ _ _ _ _ A).
      + clear X. cases; try apply unchanged. destruct (connects_lent _ _ _ _ _ p A) as (g & E); [assumption|].
        rewrite <- view_present by (apply special_present; fold (entry_at c lender p); now rewrite E).
        fold (entry_at c lender p). rewrite E. now eapply IsRegained.
  Qed.

  Lemma data_gained r p g x g0 r0 p0 :
    use c g = Delegated -> owned (entry_at c r p) = None -> owned x = Some g ->
    set (use c) g (Data r p) g0 = Data r0 p0 <->
    owned (if (r0 =? r) && (p0 =? p) then x else entry_at c r0 p0) = Some g0.
  Proof.
    intros U E X. generalize (data_use c I g0 r0 p0). cases; intros [? ?]; split; intros Y;
      try congruence; auto; match goal with H : _ -> _ |- _ => specialize (H Y); congruence end.
  Qed.

  Lemma data_lost r p g x g0 r0 p0 :
    owned (entry_at c r p) = Some g -> owned x = None ->
    set (use c) g Delegated g0 = Data r0 p0 <->
    owned (if (r0 =? r) && (p0 =? p) then x else entry_at c r0 p0) = Some g0.
  Proof.
    intros E X. assert (U := proj2 (data_use c I g r p) E).
    generalize (data_use c I g0 r0 p0). cases; intros [? ?]; split; intros Y;
      try congruence; auto; match goal with H : _ -> _ |- _ => specialize (H Y); congruence end.
  Qed.

  Lemma data_after ch g r p : allowed c who ch ->
    use_after c ch g = Data r p <-> owned (entry_at (after c ch) r p) = Some g.
  Proof.
    intros A. destruct (touches ch (Data r p)) eqn:T.
    - destruct ch; try discriminate T; unfold entry_at; cbn [after trees trees_after use_after].
      + destruct A as (U & P & L & _). rewrite entry_one by exact P. apply data_gained; trivial.
        now destruct (entry_at c r0 p0).
      + destruct A as (P & old & E & _). rewrite entry_one by exact P. apply data_lost; [now rewrite E|trivial].
      + destruct A as (P & E). rewrite entry_one by exact P. apply data_lost; [now rewrite E|trivial].
      + destruct A as (U & E). rewrite entry_one by exact (paged_out_present _ _ _ _ E).
        apply data_gained; trivial. now rewrite E.
    - rewrite (use_frame c who ch I A _ g T), (data_use c I).
      destruct (becomes_after ch r p A) as [e e' [-> _ _ _]| | | | | | | |]; subst; easy.
  Qed.

  Lemma realm_stays ch r : allowed c who ch -> use c r = Rd ->
    shapes (after c ch) r = shapes c r /\ last_version c r <= last_version (after c ch) r.
  Proof.
    intros A U. destruct ch; cbn [after shapes last_version]; try (split; reflexivity);
      cases; try (split; [reflexivity|auto using N.le_refl, N.le_add_r]).
    destruct A. congruence.
  Qed.

  Lemma fits_after ch r p : allowed c who ch -> fits (after c ch) r p (entry_at (after c ch) r p).
  Proof.
    intros A. generalize (entry_fits c I r p) (entry_realm c r p I) (realm_stays ch r A).
    destruct (becomes_after ch r p A) as [e e' [_ B _ S]| | | | | | | |]; try (intros; exact Logic.I).
    - intros F U R. destruct e'; try exact Logic.I; unfold fits.
      + rewrite <- B in F, U by apply orb_true_r. destruct R as [_ R]; [now apply U|]. now transitivity (last_version c r).
      + destruct S as [<-|[? ?]]; [trivial| |]; destruct R as [-> _]; trivial. now apply U.
    - intros _ _ _. subst ch. cbn. cases. reflexivity.
  Qed.
End Change.

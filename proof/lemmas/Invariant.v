(** The invariant of the books, and what each change needs in order to keep it. *)

From Redoubt Require Export Views.

Record well_formed (t : tree) sh : Prop := {
  low_enough : height sh <= 4;
  root_tables : forall j g, t (height sh + 1) j = Table g <-> j < roots sh /\ g = root sh + j;
  hangs : forall h i g, t h i = Table g ->
    0 < h /\ (h = height sh + 1 \/ h <= height sh /\ exists g', t (h + 1) (i / 512) = Table g')
}.

Record forest b : Prop := {
  formed : forall r, use b r = Rd -> well_formed (trees b r) (shapes b r);
  table_realm : forall r h i g, trees b r h i = Table g -> use b r = Rd;
  table_use : forall g r h i, use b g = Rtt r h i <-> trees b r h i = Table g
}.

Record recs_ok b : Prop := {
  rec_parts : forall g id, use b g = Rec id ->
    use b (owner id) = Rd /\ use b (vcpu id) = Regs (owner id) g /\
    forall a, In a (others id) -> use b a = Aux g;
  regs_rec : forall a r g, use b a = Regs r g -> exists id, use b g = Rec id /\ vcpu id = a /\ owner id = r;
  aux_rec : forall a g, use b a = Aux g -> exists id, use b g = Rec id /\ In a (others id)
}.

Definition counted b r :=
  exists l, NoDup l /\ live_recs b r = size l /\ forall g, In g l <-> owns b r g.

Definition fits b r p e :=
  match e with
  | AssignedNs _ => half (shapes b r) <= p
  | PagedOut v => v <= last_version b r
  | _ => True
  end.

Definition grant_ok b r k :=
  (is_connected (slots b r k) = true -> exists r' j, connects b r k r' j \/ connects b r' j r k) /\
  (forall p, slot_of (entry_at b r p) = Some k -> is_connected (slots b r k) = true /\ covers (slots b r k) p).

Record invariant b : Prop := {
  gpt_agrees : forall g, gpt b g = false <-> use b g = Undelegated;
  tables_ok :> forest b;
  rec_ok :> recs_ok b;
  count_ok : forall r, counted b r;
  data_use : forall g r p, use b g = Data r p <-> owned (entry_at b r p) = Some g;
  entry_fits : forall r p, fits b r p (entry_at b r p);
  grants_ok : forall r k, grant_ok b r k
}.

Definition open (c : control) r p := half (shapes c r) <= p \/ waives c r p.
Definition mild_at (c : control) r p := mild (open c r p) (half (shapes c r) <= p).

Definition allowed (c : control) (who : option N) ch :=
  match ch with
  | Keep | SpendVersion _ => True
  | Delegate g => use c g = Undelegated
  | Undelegate g => use c g = Delegated
  | NewRealm r sh =>
      use c r = Delegated /\ height sh <= 4 /\
      forall g, root sh <= g < root sh + roots sh -> use c g = Delegated /\ g <> r
  | EndRealm r =>
      use c r = Rd /\ live_recs c r = 0 /\
      forall i, i < roots (shapes c r) * 512 -> holds_granule (trees c r (height (shapes c r)) i) = false
  | Advance _ st => st <> New
  | NewRec g id _ =>
      use c (owner id) = Rd /\ stages c (owner id) = New /\ use c g = Delegated /\
      use c (vcpu id) = Delegated /\ vcpu id <> g /\
      forall a, In a (others id) -> use c a = Delegated /\ a <> g /\ a <> vcpu id
  | EndRec g id => use c g = Rec id
  | AddTable r h i g =>
      use c r = Rd /\ use c g = Delegated /\ 0 < h <= height (shapes c r) /\
      present (trees c r) h i = true /\ is_table (trees c r h i) = false
  | DropTable r h i g e =>
      trees c r h i = Table g /\ h <= height (shapes c r) /\ is_table e = false /\
      forall j, j / 512 = i -> forall p, p / span (h - 1) = j ->
        mild_at c r p (trees c r (h - 1) j) (part e (j mod 512 * span (h - 1)))
  | Relabel r h first count f =>
      use c r = Rd /\
      forall i, first <= i < first + count -> forall p, p / span h = i ->
        mild_at c r p (trees c r h i) (f (trees c r h i))
  | AddPage r p g s _ =>
      use c g = Delegated /\ present (trees c r) 0 p = true /\ is_live (entry_at c r p) = false /\
      (stages c r = New \/ s = ripas_or_empty (entry_at c r p))
  | DropPage r p g s =>
      present (trees c r) 0 p = true /\
      exists old, entry_at c r p = Assigned g old /\ (old = Empty \/ s = Destroyed)
  | PageOut r p g => present (trees c r) 0 p = true /\ entry_at c r p = Assigned g Ram
  | PageIn r p g v => use c g = Delegated /\ entry_at c r p = PagedOut v
  | SetSlot r k s => is_connected (slots c r k) = false /\ is_connected s = false /\ acts_for c who r
  | Connect r k r' j =>
      let offer := slots c r k in
      let acceptance := slots c r' j in
      r <> r' /\ state offer = Offered /\ state acceptance = Accepted /\
      count acceptance = count offer /\ writable (wish acceptance) = writable (wish offer) /\
      (peer_name (wish offer) = names c r' /\ peer_name (wish acceptance) = names c r) /\
      (forall p, covers offer p ->
         present (trees c r) 0 p = true /\ exists g, entry_at c r p = Assigned g Ram) /\
      (forall p, covers acceptance p ->
         present (trees c r') 0 p = true /\ entry_at c r' p = Unassigned Empty)
  | Disconnect r k r' j _ _ => connects c r k r' j
  end.

Lemma no_table_of_pages b r p : forest b -> is_table (trees b r 0 p) = false.
Proof.
  intros F. destruct (trees b r 0 p) eqn:E; trivial.
  now destruct (hangs _ _ (formed b F r (table_realm b F _ _ _ _ E)) _ _ _ E).
Qed.

Lemma view_of_no_tables (t : tree) p : (forall h i, is_table (t h i) = false) -> view t p = UnassignedNs.
Proof.
  intros T. apply (view_all (fun e => e = UnassignedNs)); trivial.
  - now intros e o ->.
  - intros h i. unfold present. now rewrite T.
Qed.

Lemma no_realm_no_entry b r p : forest b -> use b r <> Rd -> entry_at b r p = UnassignedNs.
Proof.
  intros F U. apply view_of_no_tables. intros h i. destruct (trees b r h i) eqn:E; trivial.
  now apply (table_realm b F) in E.
Qed.

Lemma entry_realm b r p : forest b -> entry_at b r p <> UnassignedNs -> use b r = Rd.
Proof. intros F E. generalize (no_realm_no_entry b r p F). destruct (use b r); trivial; intros H; now elim E; apply H. Qed.

Lemma no_children b r k i j :
  forest b -> k < height (shapes b r) -> is_table (trees b r (k + 1) i) = false -> j / 512 = i ->
  is_table (trees b r k j) = false.
Proof.
  intros F K T <-. destruct (trees b r k j) eqn:E; trivial.
  destruct (hangs _ _ (formed b F r (table_realm b F _ _ _ _ E)) _ _ _ E) as (_ & [X|(_ & g' & G)]).
  - clear - X K. lia.
  - now rewrite G in T.
Qed.

(** A realm that may end has no tables but its roots. *)
Lemma only_roots t sh h i g :
  well_formed t sh -> (forall i, i < roots sh * 512 -> holds_granule (t (height sh) i) = false) ->
  t h i = Table g -> h = height sh + 1.
Proof.
  intros W Idle. remember (N.to_nat (height sh + 1 - h)) as n eqn:Hn. revert h i g Hn.
  induction n as [|n IH]; intros h i g Hn E;
    destruct (hangs _ _ W _ _ _ E) as (_ & [?|(L & g' & G)]); trivial; [clear - Hn L; lia|].
  assert (X : h + 1 = height sh + 1) by (apply (IH _ _ _) with (2 := G); clear - Hn; lia).
  apply N.add_cancel_r in X. subst h. apply (root_tables _ _ W) in G as [G _].
  generalize (Idle i). rewrite E. intros X. discriminate X.
  generalize (div_bounds i 512). revert G. generalize (i / 512). clear. lia.
Qed.

Lemma ending_realm_is_blank (c : control) who r p :
  forest c -> allowed c who (EndRealm r) -> holds_granule (entry_at c r p) = false.
Proof.
  intros F (U & _ & Idle). assert (W := formed c F r U).
  apply (view_all (fun e => holds_granule e = false)); auto using no_table_of_pages.
  - now intros [].
  - intros h i [g G]%is_table_iff _. assert (X := only_roots _ _ _ _ _ W Idle G).
    apply N.add_cancel_r in X. subst h. apply (root_tables _ _ W) in G as [G _]. apply Idle.
    generalize (div_bounds i 512). revert G. generalize (i / 512). clear. lia.
Qed.

Lemma root_use b r g :
  forest b -> use b r = Rd -> root (shapes b r) <= g < root (shapes b r) + roots (shapes b r) ->
  use b g = Rtt r (height (shapes b r) + 1) (g - root (shapes b r)).
Proof. intros F U G. apply (table_use b F), (root_tables _ _ (formed b F r U)). lia. Qed.

(** The states that a change takes granules from, or into. *)
Definition touches ch u :=
  match u, ch with
  | Delegated, _
  | Undelegated, (Delegate _ | Undelegate _)
  | (Rd | Rtt _ _ _), (NewRealm _ _ | EndRealm _)
  | Rtt _ _ _, (AddTable _ _ _ _ | DropTable _ _ _ _ _)
  | (Rec _ | Regs _ _ | Aux _), (NewRec _ _ _ | EndRec _ _)
  | Data _ _, (AddPage _ _ _ _ _ | DropPage _ _ _ _ | PageOut _ _ _ | PageIn _ _ _ _) => true
  | _, _ => false
  end.

Lemma use_step (c : control) who ch x : invariant c -> allowed c who ch ->
  use_after c ch x = use c x \/
  use c x = Delegated /\ touches ch (use_after c ch x) = true \/
  use_after c ch x = Delegated /\ touches ch (use c x) = true.
Proof.
  intros I A. destruct ch; cbn [use_after]; auto; cbn [allowed] in A.
  - cases; auto. rewrite A. auto.
  - cases; auto.
  - destruct A as (U & _ & R). cases; auto. right; left. split; [now apply R|trivial].
  - destruct A as (U & _). cases; auto; [rewrite U|rewrite (root_use c r x I U) by trivial]; auto.
  - destruct A as (_ & _ & U & V & _ & R). cases; auto. right; left. split; [now apply R|trivial].
  - destruct (rec_parts c I _ _ A) as (_ & V & R). cases; auto; [rewrite A|rewrite V|rewrite R by trivial]; auto.
  - unpack. cases; auto.
  - destruct A as [A%(table_use c I) _]. cases; auto. rewrite A. auto.
  - unpack. cases; auto.
  - destruct A as (_ & old & E & _). cases; auto. rewrite (proj2 (data_use c I g r p)) by now rewrite E. auto.
  - destruct A as (_ & E). cases; auto. rewrite (proj2 (data_use c I g r p)) by now rewrite E. auto.
  - unpack. cases; auto.
Qed.

Lemma use_frame (c : control) who ch : invariant c -> allowed c who ch ->
  forall u x, touches ch u = false -> use_after c ch x = u <-> use c x = u.
Proof.
  intros I A u x T. destruct (use_step c who ch x I A) as [->|[[D E]|[D E]]]; [reflexivity| |];
    split; intros <-; try congruence; rewrite D in T; discriminate T.
Qed.

(** The host's commands on tables are sound. *)

From Redoubt Require Export Passes.

Lemma parent_above level : 0 < parent_of level.
Proof. unfold parent_of. destruct (N.leb_spec level 3); lia. Qed.

Lemma child_span p h : 0 < h -> p / span (h - 1) / 512 = p / span h.
Proof. intros H. rewrite span_up. do 2 f_equal. lia. Qed.

Lemma unprotected_block b r ipa h p :
  is_protected b r ipa = false -> misaligned ipa (bytes h) = false -> p / span h = index ipa h ->
  half (shapes b r) <= p.
Proof.
  intros U%N.ltb_ge A E. etransitivity; [exact U|]. apply N.div_le_upper_bound; [easy|].
  rewrite N.mul_comm. now apply block_start with h.
Qed.

Lemma mild_fold O S whole o e : is_part whole o e = true -> mild O S e (part whole o).
Proof.
  unfold is_part. destruct (part whole o) as [s| |g s| | | |d|], e as [s'| |g' s'| | | |d'|]; try discriminate.
  - destruct s, s'; try discriminate; auto using mild_refl.
  - destruct s; try discriminate. intros _. apply mild_blank; auto. discriminate.
  - intros [->%N.eqb_eq H]%andb_true_iff. destruct s, s'; try discriminate; apply mild_refl.
  - auto using mild_refl.
  - intros ->%N.eqb_eq. apply mild_refl.
Qed.

Lemma mild_with_ripas (O S : Prop) s flag e :
  may_take s flag e = true -> (has_ripas s e = false -> s <> Ram \/ flag = true -> O) ->
  mild O S e (with_ripas s e).
Proof.
  unfold may_take, branch. intros M H. destruct e as [x| |g x| | | | |]; try apply mild_refl;
    (split; [reflexivity|discriminate| |discriminate]); try destruct x; try discriminate; intros _;
    destruct s; auto; right; right; apply H; auto; left; discriminate.
Qed.

Lemma not_live e : is_live e = false -> holds_granule e = false.
Proof. now destruct e. Qed.

Section Commands.
  Variables (c : control) (host : page).

  Lemma rtt_create_sound rd rtt ipa level : sound c None host (rtt_create c rd rtt ipa level).
  Proof. unfold rtt_create. decisions. effects. auto 6 using parent_above. Qed.

  Lemma table_granule e : is_table e = true -> e = Table (granule_of e).
  Proof. now destruct e. Qed.

  Lemma rtt_destroy_sound rd ipa level : sound c None host (rtt_destroy c rd ipa level).
  Proof.
    unfold rtt_destroy. decisions. effects. split; [now apply table_granule|]. split; [assumption|].
    split; [now destruct (branch _ _)|]. intros j J p P.
    find (every _ _ _ = true) as E. apply every_spec with (j := j) in E; [|now apply in_table].
    apply negb_true_iff in E. unfold branch. destruct (is_protected c _ ipa) eqn:X; apply mild_blank; auto; try discriminate.
    intros _. right; left. apply unprotected_block with ipa (parent_of level); trivial.
    now rewrite <- child_span, P by apply parent_above.
  Qed.

  Lemma rtt_fold_sound rd ipa level : sound c None host (rtt_fold c rd ipa level).
  Proof.
    unfold rtt_fold. decisions. effects. split; [now apply table_granule|]. split; [assumption|].
    split; [apply part_not_table|]. intros j J p _. apply mild_fold.
    find (_ && every _ _ _ = true) as E. apply andb_true_iff in E as [_ E].
    apply every_spec with (j := j) in E; [exact E|now apply in_table].
  Qed.

  Lemma rtt_init_ripas_sound rd from top : sound c None host (rtt_init_ripas c rd from top).
  Proof.
    unfold rtt_init_ripas. decisions. effects. split; [assumption|].
    intros i [L%negb_true_iff%not_live _]%streak_spec p _. apply mild_blank; trivial; [|discriminate].
    intros _. right; right; left. assumption.
  Qed.

  Lemma carry_out_sound r g from top wanted_from wanted_top s flag :
    use c r = Rd -> owns c r g ->
    wanted_top = 0 \/ request_of c g = RipasChange wanted_from wanted_top s flag ->
    sound c None host (carry_out c r g from top wanted_from wanted_top s flag).
  Proof.
    intros U O Q. unfold carry_out. cbv zeta. generalize (reached (trees c r) 0 (from / 4096)). intros h.
    decisions. find ((top <=? from) = false) as A. find ((from =? wanted_from) = true) as B.
    find ((wanted_top <? top) = false) as C. find (_ && misaligned from _ = false) as D.
    apply N.leb_gt in A. apply N.eqb_eq in B as <-. apply N.ltb_ge in C. clear - U O Q A C D.
    destruct Q as [->|Q]; [clear - A C; lia|]. assert (F := index_bounds from h). effects.
    - split; [exact U|]. intros i W p P. destruct (streak_spec _ _ _ _ _ _ W) as [[T%N.leb_le M]%andb_true_iff _].
      apply (mild_with_ripas _ _ _ _ _ M). intros X Y. right; right; left. exists g. split; [exact O|]. rewrite Q.
      split; [|exact Y]. assert (G := page_bounds p h). rewrite P in G. split; [|clear - G T C; lia].
      destruct W as [[L| <-]%N.lt_eq_cases _].
      + assert ((index from h + 1) * bytes h <= i * bytes h) by (apply N.mul_le_mono_r; clear - L; lia).
        clear - H F G. lia.
      + rewrite X in D. now apply block_start with h.
    - right. intros p. rewrite Q. intros [[L T] X]. split; [split|]; trivial. etransitivity; [|exact L].
      apply N.min_glb; [now apply N.lt_le_incl|]. etransitivity; [apply N.lt_le_incl, F|].
      apply N.mul_le_mono_r, N.add_le_mono_l, N.le_max_r.
  Qed.

  Lemma rtt_set_ripas_sound rd rec from top : sound c None host (rtt_set_ripas c rd rec from top).
  Proof.
    unfold rtt_set_ripas. decisions. find ((owner _ =? _) = true) as E. apply N.eqb_eq in E.
    assert (owns c (rd / 4096) (rec / 4096)) by (eexists; split; eassumption).
    destruct (request_of c (rec / 4096)) eqn:Q; apply carry_out_sound; auto.
  Qed.

  Lemma one_entry i j : i <= j < i + 1 -> j = i.
  Proof. lia. Qed.

  Lemma rtt_map_unprotected_sound rd ipa level d : sound c None host (rtt_map_unprotected c rd ipa level d).
  Proof.
    unfold rtt_map_unprotected, an_unprotected_entry. decisions. effects. split; [assumption|].
    intros i ->%one_entry p P. assert (half (shapes c (rd / 4096)) <= p) by (eapply unprotected_block; eassumption).
    apply mild_blank; auto using not_live. intros _. right; left. assumption.
  Qed.

  Lemma rtt_unmap_unprotected_sound rd ipa level : sound c None host (rtt_unmap_unprotected c rd ipa level).
  Proof.
    unfold rtt_unmap_unprotected, an_unprotected_entry. decisions. effects. split; [assumption|].
    intros i ->%one_entry p _. find (is_shared _ = true) as E. revert E.
    destruct (trees c _ _ _); try discriminate. intros _. now apply mild_blank.
  Qed.
End Commands.

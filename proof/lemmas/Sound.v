(** The host's other commands are sound, and so every decision is. *)

From Redoubt Require Export SoundRun SoundTables.

Lemma private_ram e : is_private_ram e = true -> e = Assigned (granule_of e) Ram.
Proof. now destruct e as [| |? []| | | | |]. Qed.

Section Commands.
  Variables (c : control) (host : page).
  Hypothesis I : invariant c.

  Lemma realm_create_sound rd params : sound c None host (realm_create c host rd params).
  Proof.
    unfold realm_create. decisions. find (delegated_group _ _ _ _ _ _ = None) as G.
    find ((4 <? _) || _ = false) as L. clear - G L. effects. cbn [height root roots].
    apply delegated_group_passes in G as (U & _ & G). apply orb_false_elim in L as [L%N.ltb_ge _].
    split; [exact U|split; [exact L|]]. intros g W.
    destruct (G (host 257 + (g - host 257 / 4096) * 4096)) as [_ X].
    - apply (in_map (fun j => host 257 + j * 4096)), in_count_up. rewrite N2Nat.id. revert W.
      generalize (host 257 / 4096) ((2 ^ low 8 (host 1) / bytes (height_of (host 258)) + 511) / 512). clear. lia.
    - now rewrite N.div_add, N.add_comm, N.sub_add in X.
  Qed.

  Lemma realm_destroy_sound rd : sound c None host (realm_destroy c rd).
  Proof.
    unfold realm_destroy. decisions. effects. find (branch _ _ || _ = false) as L.
    apply orb_false_elim in L as [Z%N.ltb_ge%N.le_0_r E%negb_false_iff]. repeat split; trivial.
    intros i H. apply negb_true_iff, (every_spec _ _ _ i E). split; [apply N.le_0_l|exact H].
  Qed.

  Lemma rec_create_sound rd rec params : sound c None host (rec_create c host rd rec params).
  Proof.
    unfold rec_create. cbv zeta. generalize (sorted (words host 257 (host 256))). intros aux.
    decisions. effects. cbn [owner vcpu others].
    find (delegated_group _ _ _ _ _ _ = None) as G. find ((size aux =? _) = true) as S.
    apply delegated_group_passes in G as (U & R & G).
    destruct aux as [|first rest]; [unfold aux_count in S; now destruct (sve _)|].
    apply orb_false_elim in R as [R _]. destruct (G first (or_introl eq_refl)) as (A & ? & ?).
    do 5 (split; [assumption|]). intros a (pa & <- & X)%in_map_iff. destruct (G pa (or_intror X)) as (B & ? & ?).
    do 2 (split; [assumption|]). apply other_granule; trivial. intros ->. now destruct (member_spec first rest).
  Qed.

  Lemma psci_complete_sound calling target status : sound c None host (psci_complete c calling target status).
  Proof.
    unfold psci_complete. decisions. find (in_order _ _ _ _ = None) as G.
    apply in_order_passes in G as (_ & U%a_rec_passes & _). find ((owner _ =? _) = true) as O. apply N.eqb_eq in O.
    destruct (request_of c (calling / 4096)) eqn:Q; decisions; effects;
      try (rewrite Q; right; split; [exact Logic.I|discriminate]).
    find ((mpidr _ =? _) = true) as M. apply N.eqb_eq in M as <-. split; [assumption|]. eauto 6.
  Qed.

  Lemma data_create_sound rd data ipa src : sound c None host (data_create c host rd data ipa src).
  Proof. unfold data_create, is_vacant. decisions. effects. unfold entry_at. rewrite view_present; auto. Qed.

  Lemma data_create_unknown_sound rd data ipa : sound c None host (data_create_unknown c rd data ipa).
  Proof. unfold data_create_unknown, is_vacant. decisions. effects. unfold entry_at. rewrite view_present; auto. Qed.

  Lemma data_destroy_sound rd ipa : sound c None host (data_destroy c rd ipa).
  Proof.
    unfold data_destroy. decisions. effects. split; [assumption|]. unfold entry_at. rewrite view_present by assumption.
    find (is_assigned _ = true) as E. revert E. destruct (trees c _ _ _) as [| |g s| | | | |]; try discriminate.
    exists s. destruct s; auto.
  Qed.

  Lemma page_out_sound rd ipa dst tag ciphertext : sound c None host (page_out c rd ipa dst tag ciphertext).
  Proof.
    unfold page_out. decisions; effects. unfold entry_at. rewrite view_present; auto using private_ram.
  Qed.

  Lemma page_in_sound rd data ipa src tag : sound c None host (page_in c host rd data ipa src tag).
  Proof.
    unfold page_in. decisions. effects. split; [assumption|].
    find (is_paged_out _ = true) as E. revert E. now destruct (entry_at c _ _).
  Qed.

  Lemma pages_are_passes r s wanted p : pages_are c r s wanted = None -> covers s p ->
    present (trees c r) 0 p = true /\ wanted (entry_at c r p) = true.
  Proof.
    unfold pages_are, covers. intros [P%walks_passes E%entry_is_passes%N.eqb_eq]%both_pass. rewrite <- E.
    intros [W T]%streak_spec. unfold present in P. rewrite <- T in P. unfold entry_at. now rewrite view_present.
  Qed.

  Lemma grant_connect_sound lender k borrower j : sound c None host (grant_connect c lender k borrower j).
  Proof.
    unfold grant_connect. decisions. effects. find (in_order _ _ _ _ = None) as G. unfold a_party in G.
    apply in_order_passes in G as (D & [[A _]%granule_passes _]%both_pass & [[B _]%granule_passes _]%both_pass).
    find ((slot_code _ =? 1) = true) as O. find ((slot_code _ =? 2) = true) as P. unfold slot_code in O, P.
    find (_ && Bool.eqb _ _ = true) as T. apply andb_true_iff in T as [[_ N%N.eqb_eq]%andb_true_iff W%eqb_prop].
    split; [now apply other_granule|]. split; [revert O; clear; now destruct (state _)|].
    split; [revert P; clear; now destruct (state _)|]. do 3 (split; [auto using same_eq|]).
    split; intros p H; eapply pages_are_passes in H as [? E]; try eassumption; (split; [assumption|]).
    - eauto using private_ram.
    - revert E. clear. now destruct (entry_at c _ _) as [[]| | | | | | |].
  Qed.

  Lemma execute_sound cmd : sound c None host (execute c host cmd).
  Proof.
    destruct cmd; cbn [execute].
    - unfold granule_delegate. decisions. effects.
    - unfold granule_undelegate. decisions. effects.
    - apply data_create_sound.
    - apply data_create_unknown_sound.
    - apply data_destroy_sound.
    - unfold realm_activate. decisions. effects. discriminate.
    - apply realm_create_sound.
    - apply realm_destroy_sound.
    - apply rec_create_sound.
    - unfold rec_destroy. decisions. effects.
    - unfold rec_enter. decisions. now apply resume_sound.
    - apply rtt_create_sound.
    - apply rtt_destroy_sound.
    - apply rtt_map_unprotected_sound.
    - unfold rtt_read_entry. decisions. effects.
    - apply rtt_unmap_unprotected_sound.
    - apply psci_complete_sound.
    - apply rtt_fold_sound.
    - unfold rec_aux_count. decisions. effects.
    - apply rtt_init_ripas_sound.
    - apply rtt_set_ripas_sound.
    - apply page_out_sound.
    - apply page_in_sound.
    - apply grant_connect_sound.
    - unfold grant_break. decisions; effects; now apply (disconnect_sound c None host).
  Qed.

  Theorem decide_sound a call : sound c (actor a) host (decide c a host call).
  Proof.
    destruct a; cbn [decide actor].
    - apply execute_sound.
    - decisions.
    - decisions. effects.
    - unfold run_page. destruct (use c rec) eqn:U; try apply sound_only.
      destruct (running _); [|apply sound_only]. apply perform_sound; [exact I|]. unfold identity_of. now rewrite U.
  Qed.
End Commands.

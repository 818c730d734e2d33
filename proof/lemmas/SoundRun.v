(** Every decision about a running REC is sound. *)

From Redoubt Require Export Passes.

Section Running.
  Variables (c : control) (rec run : N) (host : page).
  Hypothesis I : invariant c.
  Hypothesis U : use c rec = Rec (identity_of c rec).

  Lemma own_step : acts_for c (Some rec) (owner (identity_of c rec)).
  Proof. exists rec. split; [trivial|]. now exists (identity_of c rec). Qed.

  Lemma declare_sound offers k from count flags label name :
    sound c (Some rec) host (declare c rec offers k from count flags label name).
  Proof.
    unfold declare. decisions; effects. split; [|split; [now destruct offers|apply own_step]].
    find ((slot_code _ =? 0) = true) as F. revert F. unfold slot_code, is_connected. now destruct (state _).
  Qed.

  Lemma grant_end_sound k : sound c (Some rec) host (grant_end c rec k).
  Proof.
    unfold grant_end. decisions; effects; auto using own_step; now apply (disconnect_sound c (Some rec) host).
  Qed.

  Lemma serve_sound call oracle : sound c (Some rec) host (serve c rec run call oracle).
  Proof.
    unfold serve. cbv beta zeta.
    repeat lazymatch goal with |- sound _ _ _ (if ?x then _ else _) => case x end;
      lazymatch goal with
      | |- sound _ _ _ (declare _ _ _ _ _ _ _ _ _) => apply declare_sound
      | |- sound _ _ _ (grant_end _ _ _) => apply grant_end_sound
      | _ =>
          unfold cpu_on, affinity_info, measurement_extend, token_init, realm_config, ipa_state_set,
            ipa_state_get, host_call, give_consent, grant_state; cbv beta zeta;
          repeat lazymatch goal with |- sound _ _ _ (match ?x with _ => _ end) => case x; intros end;
          effects
      end.
    discriminate.
  Qed.

  Lemma perform_sound call i : sound c (Some rec) host (perform c rec run call i).
  Proof.
    destruct i; cbn [perform]; [| |apply serve_sound|..]; unfold access, wait, signal; decisions; effects.
  Qed.

  Lemma resume_sound : sound c None host (resume c rec run host).
  Proof.
    unfold resume. cbv beta zeta. destruct (request_of c rec) eqn:Q; decisions; effects;
      rewrite Q; right; repeat split; discriminate.
  Qed.
End Running.

(** A range call adds no behaviour to the standard commands. *)

From Redoubt Require Export Ranges.

Definition is_a_run (s s' : machine) := exists commands, s' = run s (map Call commands).

Lemma repeat_call_runs command fit most : forall s last done,
  is_a_run s (fst (fst (repeat_call command fit most s last done))).
Proof.
  induction most as [|n IH]; intros s last done; [now exists []|]. cbn [repeat_call].
  destruct (says _) as [[|] ? results| | | |]; try (now exists []).
  destruct (fit _ _); [|now exists []].
  edestruct IH as [rest ->]. now exists (command (done * 4096) :: rest).
Qed.

Lemma range_runs command address count most s :
  is_a_run s (fst (range command address count most s)).
Proof.
  unfold range. destruct (branch _ (count =? 0)); [now exists []|]. cbv zeta.
  destruct (says _) as [[|] ? first| | | |]; try (now exists []).
  destruct (repeat_call _ _ _ _ _ _) as [[s' last] done] eqn:E.
  apply (f_equal (fun x => fst (fst x))) in E. revert E.
  edestruct repeat_call_runs as [rest ->]. cbn [fst]. intros <-. now exists (command 0 :: rest).
Qed.

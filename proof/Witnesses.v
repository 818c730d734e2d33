(** Concrete runs, which show that the theorems say something: realms can be built and used, the
    premises can be met, and a monitor with a flaw does leak. *)

From Redoubt Require Import Promises Theorems.

Definition number n := 0x40000 + n.
Definition address n := number n * 4096.

(** The host keeps granule 0 for parameters, and 1 for runs. A realm takes eight from [rd] on. *)
Definition victim_rd := 8.
Definition other_rd := 16.
Definition rec_of rd := number (rd + 4).
Definition vcpu_of rd := number (rd + 5).
Definition data_of rd := rd + 7.

(** Makes an active realm with one REC, whose first page is RAM and has no memory yet. *)
Definition build rd :=
  let parameters f := Write Cpu (number 0) (fun _ => f) in
  map (fun n => Call (GRANULE_DELEGATE (address n))) (count_up rd 8) ++
  [parameters (write (write zeros 1 [39; 0; 1; 1]) 256 [rd; address (rd + 1); 1; 1]);
   Call (REALM_CREATE (address rd) (address 0));
   Call (RTT_CREATE (address rd) (address (rd + 2)) 0 2);
   Call (RTT_CREATE (address rd) (address (rd + 3)) 0 3);
   Call (RTT_INIT_RIPAS (address rd) 0 4096);
   parameters (write (set zeros 0 1) 256 [2; address (rd + 5); address (rd + 6)]);
   Call (REC_CREATE (address rd) (address (rd + 4)) (address 0));
   Call (REALM_ACTIVATE (address rd) [rd])].

Definition give_page rd data := Call (DATA_CREATE_UNKNOWN (address rd) (address data) 0).
Definition enter rd := Call (REC_ENTER (address (rd + 4)) (address 1)).

Definition store_x5 rd ipa :=
  Step (rec_of rd) (Access ipa 0x9200_0047 (fun regs => [regs 5]) (fun l p => write p 0 l)).
Definition load_x6 rd ipa :=
  Step (rec_of rd) (Access ipa 0x9200_0007 (fun p => [p 0]) (fun l regs => write regs 6 l)).
Definition call rd registers :=
  [Step (rec_of rd) (Compute (fun regs => write regs 0 registers)); Step (rec_of rd) (Smc [])].

(** A WFIT whose timeout is X6, which the host finds in its run page. *)
Definition show_x6 rd := Step (rec_of rd) (Wait 0x0600_00c6).

Definition host_reads s n i := host_input s (Read Device (number n)) i.

Definition two_realms := run (boot 32 (all zeros)) (build victim_rd ++ build other_rd).

(** The same, with a secret in the victim's X5. *)
Definition knowing secret :=
  let s := two_realms in
  let g := vcpu_of victim_rd in
  Build_machine s (set (memory s) g (set (memory s g) 5 secret)) (vault s).

Definition keep_secret := [give_page victim_rd (data_of victim_rd); enter victim_rd; store_x5 victim_rd 0].

(** It stores a value, loads it again, and chooses to show it. *)
Theorem a_realm_can_be_built_and_run :
  let actions :=
    build victim_rd ++ keep_secret ++
    [Step (rec_of victim_rd) (Compute (fun regs => set regs 5 42));
     store_x5 victim_rd 0; load_x6 victim_rd 0; show_x6 victim_rd] in
  host_reads (run (boot 32 (all zeros)) actions) 1 GPRS = 42.
Proof. vm_compute. reflexivity. Qed.

Theorem a_page_can_go_out_and_come_back : forall secret,
  let rd := address victim_rd in
  let actions :=
    keep_secret ++ call victim_rd [CONSENT] ++
    [Call (PAGE_OUT rd 0 (address 2) [7; 7] (all 9));
     Call (PAGE_IN rd (address (data_of other_rd)) 0 (address 2) [7; 7]);
     load_x6 victim_rd 0] in
  let s := run (knowing secret) actions in
  memory s (vcpu_of victim_rd) 6 = secret /\ use s (number (data_of victim_rd)) = Delegated.
Proof. intros secret. vm_compute. auto. Qed.

(** Here a realm's name is four words, of which the first is its granule. *)
Theorem a_page_can_be_granted : forall secret,
  let name rd := [rd; 0; 0; 0] in
  let declare rd f ipa peer :=
    [Step (rec_of rd) (Compute (fun regs => write regs 0 [MEASUREMENT_EXTEND; 1; 0]));
     Step (rec_of rd) (Smc (name rd))] ++
    call rd [CONSENT] ++ call rd ([f; 0; ipa; 1; 0; 0] ++ name peer) in
  let actions :=
    keep_secret ++ declare victim_rd GRANT_OFFER 0 other_rd ++
    enter other_rd :: declare other_rd GRANT_ACCEPT 4096 victim_rd ++
    [Call (GRANT_CONNECT (address victim_rd) 0 (address other_rd) 0); load_x6 other_rd 4096] in
  memory (run (knowing secret) actions) (vcpu_of other_rd) 6 = secret.
Proof. intros secret. vm_compute. reflexivity. Qed.

(** * Two attacks *)

Definition take_the_page_back :=
  keep_secret ++
  [Call (DATA_DESTROY (address victim_rd) 0); Call (GRANULE_UNDELEGATE (address (data_of victim_rd)));
   Read Device (number (data_of victim_rd))].

Definition map_the_page_twice :=
  [give_page victim_rd (data_of victim_rd); give_page other_rd (data_of victim_rd);
   enter victim_rd; store_x5 victim_rd 0;
   enter other_rd; load_x6 other_rd 0; show_x6 other_rd; Read Device (number 1)].

Lemma two_realms_is_reachable : reachable two_realms.
Proof. exists 32, (all zeros), (build victim_rd ++ build other_rd). unfold two_realms. reflexivity. Qed.

Lemma poking_a_secret_in r (s : machine) g rec content :
  use s g = Regs r rec -> differ_only_in r s (Build_machine s (set (memory s) g content) (vault s)).
Proof.
  intros U. repeat split. intros x l. cbn [memory]. unfold set, stands_for.
  destruct (N.eqb_spec x g) as [->|]; [|trivial]. rewrite U. intros [= <-]. cbn. now rewrite N.eqb_refl.
Qed.

(** The premises of [confidentiality] hold for both attacks, so they fail. *)
Theorem the_attacks_fail : forall secret attack, In attack [take_the_page_back; map_the_page_twice] ->
  observations two_realms attack = observations (knowing secret) attack.
Proof.
  intros secret attack H. apply (confidentiality (number victim_rd)).
  - exact two_realms_is_reachable.
  - unfold knowing. apply poking_a_secret_in with (rec := rec_of victim_rd). vm_compute. reflexivity.
  - destruct H as [<-|[<-|[]]]; vm_compute; reflexivity.
Qed.

(** [GRANULE_UNDELEGATE] leaves the granule as it is. *)
Definition step_without_the_wipe (s : machine) a :=
  match a with
  | Call (GRANULE_UNDELEGATE _) => Build_machine (step s a) (memory s) (vault s)
  | _ => step s a
  end.

Theorem without_the_wipe_a_secret_leaks : forall secret,
  host_reads (fold_left step_without_the_wipe take_the_page_back (knowing secret)) (data_of victim_rd) 0
  = secret.
Proof. intros secret. vm_compute. reflexivity. Qed.

(** [DATA_CREATE_UNKNOWN] decides as if its granule were delegated, whoever has it. *)
Definition step_without_the_check (s : machine) a :=
  match a with
  | Call (DATA_CREATE_UNKNOWN rd data ipa) =>
      apply s (data_create_unknown (Build_control (after s (Delegate (data / 4096))) s) rd data ipa)
  | _ => step s a
  end.

Theorem without_the_ownership_check_a_secret_leaks :
  let seen secret := host_reads (fold_left step_without_the_check map_the_page_twice (knowing secret)) 1 GPRS in
  seen 42 = 42 /\ seen 43 = 43.
Proof. vm_compute. auto. Qed.

(** * The premises of [a_resting_realm_shows_nothing] and of [integrity_of_memory] *)

Definition in_use :=
  run (boot 32 (all zeros))
    (build victim_rd ++ [give_page victim_rd (data_of victim_rd); enter victim_rd;
                         Step (rec_of victim_rd) (Compute (fun regs => set regs 5 42)); store_x5 victim_rd 0]).

Theorem a_realm_can_rest_while_its_page_is_taken :
  let r := number victim_rd in
  let actions := [Call (DATA_DESTROY (address victim_rd) 0); Read Cpu (number (data_of victim_rd))] in
  lends_nothing in_use r /\ rests r in_use actions /\ outlasts r in_use actions /\
  lost (entry_at (run in_use actions) r 0) = true.
Proof.
  split; [intros k L; vm_compute in L; discriminate L|].
  split; [repeat split; now intros (rec & [=] & _)|]. vm_compute. auto.
Qed.

(** In a realm with one REC, any two are the same. *)
Lemma only_rec (s : machine) r rec x : reachable s -> live_recs s r = 1 -> owns s r rec -> owns s r x -> x = rec.
Proof.
  intros R L A B. destruct (counts_are_right s r R) as (l & _ & S & M). apply M in A, B. rewrite L in S.
  apply (f_equal N.to_nat) in S. unfold size in S. rewrite Nat2N.id in S.
  destruct l as [|y [|]]; try discriminate S. destruct A as [<-|[]], B as [<-|[]]. reflexivity.
Qed.

Theorem a_page_can_be_intact_and_not_waived :
  let r := number victim_rd in
  reachable in_use /\ use in_use r = Rd /\ 0 < half (shapes in_use r) /\ ~ waives in_use r 0 /\
  exists v, intact in_use r 0 v /\ v 0 = 42 /\ lost (entry_at in_use r 0) = false.
Proof.
  cbv zeta. assert (R : reachable in_use) by (unfold in_use; do 3 eexists; reflexivity).
  split; [exact R|]. split; [vm_compute; reflexivity|]. split; [vm_compute; reflexivity|]. split.
  - intros [N|[(rec & O & Q)|(k & L & _)]]; [vm_compute in N; discriminate N| |vm_compute in L; discriminate L].
    rewrite (only_rec in_use (number victim_rd) (rec_of victim_rd) rec R) in Q;
      [vm_compute in Q; exact Q|vm_compute; reflexivity| |exact O].
    exists (identity_of in_use (rec_of victim_rd)). split; vm_compute; reflexivity.
  - assert (E : entry_at in_use (number victim_rd) 0 = Assigned (number (data_of victim_rd)) Ram) by (vm_compute; reflexivity).
    exists (memory in_use (number (data_of victim_rd))). unfold intact. rewrite E.
    split; [reflexivity|]. split; vm_compute; reflexivity.
Qed.

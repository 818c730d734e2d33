(** The host's commands, as in [monitor/core/src/rmi]. [host] is the page that a command copies. *)

From Redoubt Require Export Run.

Fixpoint insert x (l : list N) :=
  match l with [] => [x] | y :: rest => if x <=? y then x :: l else y :: insert x rest end.
Definition sorted := fold_right insert [].

Section Commands.
  Variables (c : control) (host : page).

  Definition granule_delegate pa :=
    undelegated c "gran" pa ;; succeed [] (Delegate (pa / 4096)) [].

  Definition granule_undelegate pa :=
    delegated c "gran" pa ;; succeed [] (Undelegate (pa / 4096)) [].

  (** The limits are those of the fake machine's CPU. *)
  Definition realm_create rd params :=
    let byte i := low 8 (host i) in
    let wants := bit (host 0) in
    let width := byte 1 in
    let h := height_of (host 258) in
    let entries := 2 ^ width / bytes h in
    let tables := (entries + 511) / 512 in
    let id := low 16 (host 256) in
    hosts c "params" params ;;
    when INPUT "params_valid" ((1 <? byte 6) || (byte 3 =? 0) || (byte 4 =? 0)) ;;
    when INPUT "params_supp"
      (wants 1 && (15 <? byte 2) || wants 2 && (31 <? byte 5) || (15 <? byte 3) || (15 <? byte 4)
       || (width <? 32) || ((if wants 0 then 52 else 48) <? width)) ;;
    when INPUT "rtt_num_level"
      ((4 <? h) || ((entries <? 2) || (16 <? tables) || negb (tables =? low 32 (host 259)))) ;;
    when INPUT "rtt_align" (misaligned (host 257) (tables * 4096)) ;;
    delegated_group c "rd" rd "rtt"
      (map (fun j => host 257 + j * 4096) (count_up 0 (N.to_nat tables))) "alias" ;;
    when INPUT "vmid_valid" (vmids c id) ;;
    let sh := {|
      half := 2 ^ (width - 13); height := h; root := host 257 / 4096; roots := tables;
      lpa2 := wants 0; sve := wants 1; vmid := id;
      config := write (write zeros 0 [width; byte 6]) 64 (words host 128 8)
    |} in
    let r := rd / 4096 in
    succeed [] (NewRealm r sh) [Vmid id true; Consent r Undecided; Created r 0; Name r []].

  Definition realm_activate rd name :=
    let r := rd / 4096 in
    a_realm c rd ;; is_new c r ;; succeed [] (Advance r Active) [Name r name].

  Definition realm_destroy rd :=
    let r := rd / 4096 in
    let sh := shapes c r in
    a_realm c rd ;;
    when REALM "realm_live"
      (branch "has RECs" (0 <? live_recs c r) ||
       negb (every (fun i => negb (holds_granule (trees c r (height sh) i))) 0 (roots sh * 512))) ;;
    succeed [] (EndRealm r) [Vmid (vmid sh) false].

  Definition aux_count r := if sve (shapes c r) then 4 else 2.

  Definition rec_aux_count rd := a_realm c rd ;; succeed [aux_count (rd / 4096)] Keep [].

  Definition rec_create rd rec params :=
    let r := rd / 4096 in
    hosts c "params" params ;;
    when INPUT "num_aux" (branch "too many" (16 <? host 256)) ;;
    let aux := sorted (words host 257 (host 256)) in
    delegated_group c "rec" rec "aux" aux "aux_alias" ;;
    a_realm c rd ;;
    when INPUT "num_aux" (branch "miscounted" (negb (size aux =? aux_count r))) ;;
    is_new c r ;;
    when REALM "num_recs" (live_recs c r =? 1023) ;;
    when INPUT "mpidr_index" (negb (rec_index (host 32) =? created_recs c r)) ;;
    let id := {|
      owner := r; vcpu := hd 0 aux / 4096; others := map (fun pa => pa / 4096) (tl aux);
      mpidr := N.land (host 32) AFFINITY
    |} in
    succeed [] (NewRec (rec / 4096) id (reset (host 64) (words host 96 8)))
      [Activity (rec / 4096) (Build_activity (bit (host 0) 0) None Nothing);
       Created r (created_recs c r + 1)].

  Definition rec_destroy rec :=
    let g := rec / 4096 in
    a_rec c "rec" "_gran_state" rec ;; is_stopped c g ;; succeed [] (EndRec g (identity_of c g)) [].

  Definition awaits_psci g :=
    match request_of c g with CpuOn _ _ _ | Affinity _ => true | _ => false end.

  (** Of the virtual interrupts, the model has only the check of [ICH_HCR_EL2]. *)
  Definition rec_enter rec run :=
    let g := rec / 4096 in
    let st := stages c (owner (identity_of c g)) in
    hosts c "run" run ;;
    a_rec c "rec" "_gran_state" rec ;;
    when REALM "realm_new" (match st with New => true | _ => false end) ;;
    when 0x102 "system_off" (match st with SystemOff => true | _ => false end) ;;
    is_stopped c g ;;
    when REC "rec_runnable" (negb (runnable (activities c g))) ;;
    when REC "rec_mmio"
      (bit (host 0) 0 && match request_of c g with Emulatable _ => false | _ => true end) ;;
    when REC "rec_gicv3" (negb (N.land (host 96) 0x40fe =? host 96)) ;;
    when REC "rec_psci" (awaits_psci g) ;;
    resume c g (run / 4096) host.

  Definition psci_complete calling target status :=
    let g := calling / 4096 in
    let g' := target / 4096 in
    let other := activities c g' in
    let is_target x := when INPUT "target" (negb (mpidr (identity_of c g') =? x)) in
    let finish result flows notes :=
      Build_outcome (Returns 0 "" []) (Answered g [result] :: flows) Keep
        (Activity g (Build_activity (runnable (activities c g)) None Nothing) :: notes) in
    in_order calling target (a_rec c "calling" "_state" calling) (a_rec c "target" "_state" target) ;;
    when INPUT "pending" (negb (awaits_psci g)) ;;
    when INPUT "owner" (negb (owner (identity_of c g') =? owner (identity_of c g))) ;;
    match request_of c g with
    | CpuOn x entry context =>
        is_target x ;;
        if branch "denies" ((status =? minus 3) && negb (runnable other)) then finish status [] []
        else
          when INPUT "status" (0 <? status) ;;
          if branch "already on" (runnable other) then finish ALREADY_ON [] []
          else finish 0 [Started g' entry context]
                 [Activity g' (Build_activity true None (pending other))]
    | Affinity x =>
        is_target x ;;
        when INPUT "status" (0 <? status) ;;
        finish (if branch "is on" (runnable other) then 0 else 1) [] []
    | _ => only Faults (* The condition "pending" has held. *)
    end.

  Definition is_vacant r p := walks (trees c r) 0 p >> entry_is 0 (negb (is_live (trees c r 0 p))).

  Definition data_create rd data ipa src :=
    let r := rd / 4096 in
    delegated c "data" data ;; hosts c "src" src ;; a_realm c rd ;; a_page c r ipa ;; is_new c r ;;
    is_vacant r (ipa / 4096) ;;
    succeed [] (AddPage r (ipa / 4096) (data / 4096) Ram host) [].

  (** The RIPAS stays. So where the host has destroyed a page, the realm never sees this one. *)
  Definition data_create_unknown rd data ipa :=
    let r := rd / 4096 in
    let p := ipa / 4096 in
    delegated c "data" data ;; a_realm c rd ;; a_page c r ipa ;; is_vacant r p ;;
    succeed [] (AddPage r p (data / 4096) (ripas_or_empty (trees c r 0 p)) zeros) [].

  Definition data_destroy rd ipa :=
    let r := rd / 4096 in
    let p := ipa / 4096 in
    let t := trees c r in
    let g := granule_of (t 0 p) in
    a_realm c rd ;; a_page c r ipa ;;
    walks t 0 p >> entry_is 0 (is_assigned (t 0 p)) otherwise refuse [0; top_after t ipa 0] ;;
    let s := if branch "was empty" (has_ripas Empty (t 0 p)) then Empty else Destroyed in
    succeed [g * 4096; top_after (set2 t 0 p (Unassigned s)) ipa 0] (DropPage r p g s) [].

  (** The height of the entry from which a table of [level] hangs. *)
  Definition parent_of level := if level <=? 3 then 4 - level else 5.

  Definition rtt_create rd rtt ipa level :=
    let r := rd / 4096 in
    let t := trees c r in
    let h := parent_of level in
    let i := index ipa h in
    delegated c "rtt" rtt ;; a_realm c rd ;; an_entry c r ipa h 4 ;;
    walks t h i ;; entry_is h (negb (is_table (t h i))) ;;
    succeed [] (AddTable r h i (rtt / 4096)) [].

  Definition rtt_destroy rd ipa level :=
    let r := rd / 4096 in
    let t := trees c r in
    let h := parent_of level in
    let i := index ipa h in
    let g := granule_of (t h i) in
    a_realm c rd ;; an_entry c r ipa h 4 ;;
    walks t h i >> entry_is h (is_table (t h i)) >>
    when (RTT (h - 1)) "rtt_live"
      (negb (every (fun j => negb (holds_granule (t (h - 1) j))) (i * 512) 512))
      otherwise refuse [0; top_after t ipa h] ;;
    let e := if branch "protected" (is_protected c r ipa) then Unassigned Destroyed else UnassignedNs in
    succeed [g * 4096; top_after (set2 t h i e) ipa h] (DropTable r h i g e) [].

  Definition rtt_fold rd ipa level :=
    let r := rd / 4096 in
    let t := trees c r in
    let h := parent_of level in
    let i := index ipa h in
    let g := granule_of (t h i) in
    let first := t (h - 1) (i * 512) in
    let whole := part first 0 in
    a_realm c rd ;; an_entry c r ipa h 4 ;; walks t h i ;; entry_is h (is_table (t h i)) ;;
    when (RTT (h - 1)) "rtt_homo"
      (negb (can_be_block h first &&
             every (fun j => is_part whole (j mod 512 * span (h - 1)) (t (h - 1) j)) (i * 512) 512)) ;;
    succeed [g * 4096] (DropTable r h i g whole) [].

  Definition rtt_read_entry rd ipa level :=
    let r := rd / 4096 in
    let t := trees c r in
    a_realm c rd ;; an_entry c r ipa (height_of level) 4 ;;
    let h := reached t (height_of level) (index ipa (height_of level)) in
    let e := t h (index ipa h) in
    let state := if branch "table" (is_table e) then 2 else if branch "live" (is_live e) then 1 else 0 in
    let descriptor := match e with AssignedNs d => d | _ => granule_of e * 4096 end in
    succeed [level_of h; state; descriptor; ripas_code (ripas_or_empty e)] Keep [].

  Definition rtt_init_ripas rd from top :=
    let r := rd / 4096 in
    let t := trees c r in
    a_realm c rd ;;
    when INPUT "size_valid" (top <=? from) ;;
    when INPUT "top_gran_align" (misaligned top 4096) ;;
    when INPUT "top_bound" (negb (ends_protected c r top)) ;;
    is_new c r ;;
    let h := reached t 0 (from / 4096) in
    let i := index from h in
    when (RTT h) "base_align" (misaligned from (bytes h)) ;;
    entry_is h (negb (is_live (t h i))) ;;
    when (RTT h) "no_progress" (top <? from + bytes h) ;;
    let count := streak t h i ((top - from) / bytes h) (fun _ e => negb (is_live e)) in
    succeed [from + count * bytes h] (Relabel r h i count (fun _ => Unassigned Ram)) [].

  Definition may_take s (change_destroyed : bool) e :=
    match ripas_of e with
    | Some Destroyed => branch "changes destroyed" change_destroyed
    | Some _ => negb (is_granted e) || branch "passes a grant" (ripas_code s =? 1)
    | None => false
    end.

  Definition carry_out r g from top wanted_from wanted_top s change_destroyed :=
    let t := trees c r in
    when INPUT "size_valid" (top <=? from) ;;
    when INPUT "base_bound" (negb (from =? wanted_from)) ;;
    when INPUT "top_bound" (wanted_top <? top) ;;
    when INPUT "top_gran_align" (misaligned top 4096) ;;
    let h := reached t 0 (from / 4096) in
    let i := index from h in
    let may_change j e := ((j + 1) * bytes h <=? top) && may_take s change_destroyed e in
    let differs := branch "differs" (negb (has_ripas s (t h i))) in
    when (RTT h) "base_align" (differs && misaligned from (bytes h)) ;;
    when (RTT h) "no_progress" (differs && negb (may_change i (t h i))) ;;
    let count := streak t h i 512 may_change in
    let reach := N.min top ((i + N.max count 1) * bytes h) in
    succeed [reach] (Relabel r h i count (with_ripas s))
      [Activity g (Build_activity (runnable (activities c g)) None
                     (RipasChange reach wanted_top s change_destroyed))].

  Definition rtt_set_ripas rd rec from top :=
    let r := rd / 4096 in
    let g := rec / 4096 in
    a_rec c "rec" "_gran_state" rec ;; a_realm c rd ;; is_stopped c g ;;
    when REC "rec_owner" (negb (owner (identity_of c g) =? r)) ;;
    match request_of c g with
    | RipasChange wanted_from wanted_top s flag => carry_out r g from top wanted_from wanted_top s flag
    | _ => carry_out r g from top 0 0 Empty false
    end.

  Definition an_unprotected_entry rd ipa h :=
    a_realm c rd >> an_entry c (rd / 4096) ipa h 2 >>
    when INPUT "ipa_bound" (branch "protected" (is_protected c (rd / 4096) ipa)).

  Definition rtt_map_unprotected rd ipa level d :=
    let r := rd / 4096 in
    let t := trees c r in
    let h := height_of level in
    let i := index ipa h in
    an_unprotected_entry rd ipa h ;;
    when INPUT "attr_valid" (negb (N.land d 0x3_ffff_ffff_f3dc =? d) || (field d 2 3 =? 4)) ;;
    when INPUT "addr_bound" (negb (lpa2 (shapes c r)) && (0 <? N.land d HIGH_ADDRESS)) ;;
    when INPUT "addr_align" (misaligned (N.land d ADDRESS) (bytes h)) ;;
    walks t h i ;; entry_is h (negb (is_live (t h i))) ;;
    succeed [] (Relabel r h i 1 (fun _ => AssignedNs d)) [].

  Definition rtt_unmap_unprotected rd ipa level :=
    let r := rd / 4096 in
    let t := trees c r in
    let h := height_of level in
    let i := index ipa h in
    an_unprotected_entry rd ipa h ;;
    walks t h i >> entry_is h (is_shared (t h i)) otherwise refuse [top_after t ipa h] ;;
    succeed [top_after (set2 t h i UnassignedNs) ipa h] (Relabel r h i 1 (fun _ => UnassignedNs)) [].
End Commands.

(** What a running REC does, as in [monitor/core/src/run]: its accesses, traps and calls. *)

From Redoubt Require Export Checks.

(** The host's granule that a shared mapping reaches, if it permits the access. *)
Definition shared_granule b d (is_write : bool) :=
  let g := N.land d ADDRESS / 4096 in
  if bit d (if is_write then 7 else 6) && (N.land d HIGH_ADDRESS =? 0) && is_hosts b g
  then Some g else None.

(** The hardware's stage 2 translation, and its check of the GPT for the host's memory. *)
Definition translate b r p (is_write : bool) :=
  match entry_at b r p with
  | Assigned g Ram | Lent g _ => Some g
  | Borrowed g w _ => if is_write && negb w then None else Some g
  | AssignedNs d => shared_granule b d is_write
  | _ => None
  end.

(** A REC's registers are the words of a granule: X0 to X30, and the PC. *)
Definition register (regs : page) i := if i <? 31 then regs i else 0.
Definition skip length (regs : page) : page := set regs 31 (low 64 (regs 31 + length)).
Definition length_of esr := if bit esr 25 then 4 else 2.
Definition reset pc arguments : page := set (write zeros 0 arguments) 31 pc.
Definition access_bits esr := 8 * 2 ^ field esr 22 2.

Definition SVE_HINT := 0x1_0000.
Definition function_of x0 := low 32 x0 - N.land x0 SVE_HINT.
Definition wide f := N.lor f 0x4000_0000.

Definition CPU_SUSPEND := 0xc400_0001.
Definition CPU_OFF := 0x8400_0002.
Definition CPU_ON := 0xc400_0003.
Definition AFFINITY_INFO := 0xc400_0004.
Definition SYSTEM_OFF := 0x8400_0008.
Definition SYSTEM_RESET := 0x8400_0009.
Definition MEASUREMENT_EXTEND := 0xc400_0193.
Definition TOKEN_INIT := 0xc400_0194.
Definition REALM_CONFIG := 0xc400_0196.
Definition IPA_STATE_SET := 0xc400_0197.
Definition IPA_STATE_GET := 0xc400_0198.
Definition HOST_CALL := 0xc400_0199.
Definition CONSENT := 0xc700_0203.
Definition GRANT_OFFER := 0xc700_0204.
Definition GRANT_ACCEPT := 0xc700_0205.
Definition GRANT_STATE := 0xc700_0206.
Definition GRANT_END := 0xc700_0207.

Definition arity f :=
  if member f [GRANT_OFFER; GRANT_ACCEPT] then 9
  else if f =? IPA_STATE_SET then 4
  else if member (wide f) [CPU_SUSPEND; CPU_ON] then 3
  else if member f [MEASUREMENT_EXTEND; IPA_STATE_GET] || (wide f =? AFFINITY_INFO) then 2
  else if member f [REALM_CONFIG; HOST_CALL; GRANT_STATE; GRANT_END] then 1
  else 0.

(** All that the monitor's decisions learn from the registers of a call. *)
Definition call_in (regs : page) : list N :=
  let f := function_of (regs 0) in
  f :: map (low (if bit f 30 then 64 else 32)) (words regs 1 (arity f)).

(** The second half of the run page: zeros, but for the reason and these runs of words. *)
Definition exit_page reason (fields : list (N * list N)) (old : page) : page :=
  fold_left (fun p f => write p (fst f) (snd f)) fields
    (set (fill old 256 256 (fun _ => 0)) 256 reason).
Definition ESR := 288. (* And then FAR and HPFAR. *)
Definition GPRS := 320.
Definition RIPAS := 416.
Definition IMM := 448.

Definition ALREADY_ON := minus 4.

Section Running.
  Variables (c : control) (rec run : N).
  Let id := identity_of c rec.
  Let r := owner id.

  (** Ends [REC_ENTER]. *)
  Definition leave (stays_on : bool) request reason fields more change :=
    {| says := if branch "run_pas" (negb (is_hosts c run)) then Returns INPUT "run_pas" []
               else Returns 0 "" [];
       flows := Writes run (exit_page reason fields) :: more;
       does := change;
       notes := [Activity rec (Build_activity stays_on None request)] |}.

  Definition exit request reason fields more := leave true request reason fields more Keep.

  Definition answer status results more :=
    Build_outcome (Answers status "" results) (Answered rec (status :: results) :: more).

  Definition deny (why : refusal) :=
    Build_outcome (Answers (fst why) (snd why) []) [Answered rec [fst why]] Keep [].

  Definition an_address address size :=
    when INPUT "addr_align" (misaligned address size) >>
    when INPUT "addr_bound" (negb (is_protected c r address)).

  Definition is_own address :=
    let e := entry_at c r (address / 4096) in
    when INPUT "addr_granted" (is_granted e) >> when INPUT "addr_empty" (has_ripas Empty e).

  Definition is_missing address :=
    branch "missing" (negb (is_private_ram (entry_at c r (address / 4096)))).

  (** The abort that the realm would have had at [address]. *)
  Definition missing address :=
    let h := reached (trees c r) 0 (address / 4096) in
    [(ESR, [0x9000_0000 + (if h =? 4 then 0x2b else 7 - h); 0; address / 4096 * 16])].

  Definition access ipa esr take place :=
    let p := ipa / 4096 in
    let e := entry_at c r p in
    let is_fetch := field esr 26 6 =? 0x20 in
    let is_write := bit esr 6 in
    let is_mapped := match translate c r p is_write with Some _ => true | None => false end in
    let abort := [(ESR, [N.land esr 0xfc00_1e3f; 0; p * 16])] in
    if branch "translates" (is_mapped && (negb is_fetch || is_private_ram e)) then
      if branch "stores" is_write then Build_outcome Proceeds [Stores rec p take place] Keep []
      else Build_outcome Proceeds [Loads rec p take place] Keep []
    else if branch "outside" (2 * half (shapes c r) <=? p) then only Aborts
    else if branch "protected" (is_protected c r ipa) then
      if branch "granted" (is_granted e) then only Aborts
      else if branch "empty" (has_ripas Empty e) then only Aborts
      else exit Nothing 0 abort []
    else if branch "fetches" is_fetch then only Aborts
    else if branch "emulatable" (bit esr 24) then
      let fields := [(ESR, [N.land esr 0xfdc0_9e7f; ipa mod 4096; p * 16])] in
      if branch "shows a store" is_write
      then exit (Emulatable esr) 0 fields [ShowsRegister rec (field esr 16 5) (access_bits esr) run]
      else exit (Emulatable esr) 0 fields []
    else exit (Unemulatable esr) 0 abort [].

  Definition wait esr :=
    let timeout := if branch "timed" (bit esr 2) then field esr 5 5 else 31 in
    exit Nothing 0 [(ESR, [N.land esr 0xfc00_0003])]
      [ShowsRegister rec timeout 64 run; Computes rec (skip (length_of esr))].

  Definition signal esr :=
    exit Nothing 0 [(ESR, [N.land esr 0xfc3f_fc1e])]
      [ShowsRegister rec (field esr 5 5) 64 run; Computes rec (skip (length_of esr))].

  Definition has_cpu target :=
    (N.land target AFFINITY =? target) && (rec_index target <? created_recs c r).

  Definition cpu_on f target entry context :=
    when (minus 9) "entry" (negb (is_protected c r entry)) >>
    when (minus 2) "mpidr" (negb (has_cpu target)) >>
    when ALREADY_ON "runnable" (target =? mpidr id) otherwise deny ;;
    exit (CpuOn target entry context) 3 [(GPRS, [f; target; entry; context])] [].

  Definition affinity_info f target level :=
    when (minus 2) "target_bound" (0 <? low 32 level) >>
    when (minus 2) "target_match" (negb (has_cpu target)) otherwise deny ;;
    if branch "itself" (target =? mpidr id) then answer 0 [] [] Keep []
    else exit (Affinity target) 3 [(GPRS, [f; target])] [].

  Definition measurement_extend index size name :=
    when INPUT "index_bound" (negb (within 1 4 index)) >>
    when INPUT "size_bound" (64 <? size) otherwise deny ;;
    if branch "renames" (index =? 1) then answer 0 [] [] Keep [Name r name]
    else answer 0 [] [] Keep [].

  Definition is_undecided :=
    branch "undecided" (match consents c r with Undecided => true | _ => false end).

  Definition token_init size :=
    if is_undecided then answer 0 [size] [] Keep [Consent r Withheld]
    else answer 0 [size] [] Keep [].

  Definition give_consent :=
    when STATE "too_late" (match consents c r with Withheld => true | _ => false end)
      otherwise deny ;;
    if is_undecided then answer 0 [] [] Keep [Consent r Given] else answer 0 [] [] Keep [].

  Definition realm_config address :=
    an_address address 4096 >> is_own address otherwise deny ;;
    if is_missing address then exit Nothing 0 (missing address) []
    else answer 0 [] [Receives rec address 0 (words (config (shapes c r)) 0 512)] Keep [].

  Definition host_call address :=
    an_address address 256 >> is_own address otherwise deny ;;
    if is_missing address then exit Nothing 0 (missing address) []
    else exit (HostCall address) 5 [] [ShowsHostCall rec address run].

  Definition a_range from top top_align :=
    when INPUT "base_align" (misaligned from 4096) >>
    when INPUT top_align (misaligned top 4096) >>
    when INPUT "size_valid" (top <=? from) >>
    when INPUT "rgn_bound" (negb (ends_protected c r top)).

  Definition ipa_state_get from top :=
    a_range from top "end_align" otherwise deny ;;
    let t := trees c r in
    let h := reached t 0 (from / 4096) in
    let i := index from h in
    let s := ripas_or_empty (t h i) in
    let alike := streak t h i 512 (fun _ => has_ripas s) in
    answer 0 [N.min top ((i + alike) * bytes h); ripas_code s] [] Keep [].

  Definition ipa_state_set from top value flags :=
    a_range from top "top_align" >> when INPUT "ripas_valid" (1 <? low 8 value) otherwise deny ;;
    let s := if branch "to RAM" (low 8 value =? 1) then Ram else Empty in
    exit (RipasChange from top s (bit flags 0)) 4 [(RIPAS, [from; top; ripas_code s])] [].

  Definition declare (offers : bool) k from count flags label name :=
    a_slot c r k >> a_page c r from >>
    when INPUT "count_bound" (negb (within 1 (room 0 (from / 4096)) count)) >>
    when INPUT "flags_valid" (1 <? flags) >>
    when STATE "slot_state" (negb (slot_code (slots c r k) =? 0)) otherwise deny ;;
    let wish := Build_terms (from / 4096) (N.succ_pos (count - 1)) (bit flags 0) label name in
    answer 0 [] [] (SetSlot r k (Build_slot (if offers then Offered else Accepted) wish 0 0)) [].

  Definition grant_state k :=
    a_slot c r k otherwise deny ;; answer 0 [slot_code (slots c r k)] [] Keep [].

  Definition grant_end k :=
    a_slot c r k otherwise deny ;;
    if branch "connected" (is_connected (slots c r k)) then answer 0 [] [] (disconnect c r k true) []
    else answer 0 [] [] (SetSlot r k free_slot) [].

  (** [oracle] has what the model does not compute: a name, which is a hash; a token's size; or the
      answer to a call that changes nothing but the caller's registers. *)
  Definition serve (call oracle : list N) :=
    let x := word call in
    let f := x 0 in
    let grant offers := declare offers (x 1) (x 2) (x 3) (x 4) (x 5) [x 6; x 7; x 8; x 9] in
    if branch "CPU_ON" (wide f =? CPU_ON) then cpu_on f (x 1) (x 2) (x 3)
    else if branch "AFFINITY_INFO" (wide f =? AFFINITY_INFO) then affinity_info f (x 1) (x 2)
    else if branch "CPU_SUSPEND" (wide f =? CPU_SUSPEND) then
      exit Nothing 3 [(GPRS, [f; low 32 (x 1); x 2; x 3])] [Answered rec [0]]
    else if branch "CPU_OFF" (f =? CPU_OFF) then leave false Nothing 3 [(GPRS, [f])] [] Keep
    else if branch "SYSTEM_OFF" (member f [SYSTEM_OFF; SYSTEM_RESET]) then
      leave true Nothing 3 [(GPRS, [f])] [] (Advance r SystemOff)
    else if branch "MEASUREMENT_EXTEND" (f =? MEASUREMENT_EXTEND) then
      measurement_extend (x 1) (x 2) oracle
    else if branch "TOKEN_INIT" (f =? TOKEN_INIT) then token_init (word oracle 1)
    else if branch "REALM_CONFIG" (f =? REALM_CONFIG) then realm_config (x 1)
    else if branch "IPA_STATE_SET" (f =? IPA_STATE_SET) then ipa_state_set (x 1) (x 2) (x 3) (x 4)
    else if branch "IPA_STATE_GET" (f =? IPA_STATE_GET) then ipa_state_get (x 1) (x 2)
    else if branch "HOST_CALL" (f =? HOST_CALL) then host_call (x 1)
    else if branch "CONSENT" (f =? CONSENT) then give_consent
    else if branch "GRANT_OFFER" (f =? GRANT_OFFER) then grant true
    else if branch "GRANT_ACCEPT" (f =? GRANT_ACCEPT) then grant false
    else if branch "GRANT_STATE" (f =? GRANT_STATE) then grant_state (x 1)
    else if branch "GRANT_END" (f =? GRANT_END) then grant_end (x 1)
    else answer (word oracle 0) (tl oracle) [] Keep [].

  (** The start of [REC_ENTER]: takes from the host's page what the last exit asked for. *)
  Definition resume (host : page) :=
    let enter reply flows :=
      Build_outcome reply flows Keep [Activity rec (Build_activity true (Some run) Nothing)] in
    let fail (why : refusal) := enter (Answers (fst why) (snd why) []) [Answered rec [fst why]] in
    match request_of c rec with
    | HostCall address =>
        is_own address otherwise fail ;;
        if is_missing address then
          Build_outcome (Returns 0 "" []) [Writes run (exit_page 0 (missing address))] Keep []
        else enter (Answers 0 "" []) [Receives rec address 1 (words host 64 31); Answered rec [0]]
    | RipasChange from top s _ =>
        let is_left := (ripas_code s =? 1) && negb (from =? top) in
        let rejected := if branch "rejects" (bit (host 0) 4 && is_left) then 1 else 0 in
        enter (Answers 0 "" [from; rejected]) [Answered rec [0; from; rejected]]
    | Emulatable esr =>
        if branch "fails an access" (bit (host 0) 1) then enter Aborts []
        else if branch "emulates" (bit (host 0) 0) then enter Proceeds [Emulated rec esr (host 64)]
        else enter Proceeds []
    | Unemulatable _ =>
        if branch "fails another access" (bit (host 0) 1) then enter Aborts []
        else enter Proceeds []
    | _ => enter Proceeds []
    end.
End Running.

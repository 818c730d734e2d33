(** The whole machine: physical memory under the monitor, and the steps that anyone can take. *)

From Redoubt Require Export Rmi Movable.

(** [name], [tag] and [ciphertext] are results of cryptography. The theorems hold for any. *)
Inductive command :=
| GRANULE_DELEGATE (pa : N)
| GRANULE_UNDELEGATE (pa : N)
| DATA_CREATE (rd data ipa src : N)
| DATA_CREATE_UNKNOWN (rd data ipa : N)
| DATA_DESTROY (rd ipa : N)
| REALM_ACTIVATE (rd : N) (name : list N)
| REALM_CREATE (rd params : N)
| REALM_DESTROY (rd : N)
| REC_CREATE (rd rec params : N)
| REC_DESTROY (rec : N)
| REC_ENTER (rec run : N)
| RTT_CREATE (rd rtt ipa level : N)
| RTT_DESTROY (rd ipa level : N)
| RTT_MAP_UNPROTECTED (rd ipa level descriptor : N)
| RTT_READ_ENTRY (rd ipa level : N)
| RTT_UNMAP_UNPROTECTED (rd ipa level : N)
| PSCI_COMPLETE (calling target status : N)
| RTT_FOLD (rd ipa level : N)
| REC_AUX_COUNT (rd : N)
| RTT_INIT_RIPAS (rd from top : N)
| RTT_SET_RIPAS (rd rec from top : N)
| PAGE_OUT (rd ipa dst : N) (tag : list N) (ciphertext : page)
| PAGE_IN (rd data ipa src : N) (tag : list N)
| GRANT_CONNECT (lender k borrower j : N)
| GRANT_BREAK (rd k : N).

(** What a REC does between [REC_ENTER] and its exit. [esr] is the syndrome that it has, if it traps. *)
Inductive instruction :=
| Compute (f : page -> page)
| Access (ipa esr : N) (take : page -> list N) (place : list N -> page -> page)
| Smc (oracle : list N)
| Wait (esr : N)
| Signal (esr : N) (* A write to a GIC register that concerns other CPUs. *)
| Interrupted.

(** The GPT checks a device's DMA as it does the host's CPU. *)
Inductive initiator := Cpu | Device.

(** Steps of the host and of any number of running RECs follow one another in any order. *)
Inductive action :=
| Call (cmd : command)
| Read (who : initiator) (g : N)
| Write (who : initiator) (g : N) (f : page -> page)
| Step (rec : N) (i : instruction).

Definition execute (c : control) (host : page) cmd :=
  match cmd with
  | GRANULE_DELEGATE pa => granule_delegate c pa
  | GRANULE_UNDELEGATE pa => granule_undelegate c pa
  | DATA_CREATE rd data ipa src => data_create c host rd data ipa src
  | DATA_CREATE_UNKNOWN rd data ipa => data_create_unknown c rd data ipa
  | DATA_DESTROY rd ipa => data_destroy c rd ipa
  | REALM_ACTIVATE rd name => realm_activate c rd name
  | REALM_CREATE rd params => realm_create c host rd params
  | REALM_DESTROY rd => realm_destroy c rd
  | REC_CREATE rd rec params => rec_create c host rd rec params
  | REC_DESTROY rec => rec_destroy c rec
  | REC_ENTER rec run => rec_enter c host rec run
  | RTT_CREATE rd rtt ipa level => rtt_create c rd rtt ipa level
  | RTT_DESTROY rd ipa level => rtt_destroy c rd ipa level
  | RTT_MAP_UNPROTECTED rd ipa level d => rtt_map_unprotected c rd ipa level d
  | RTT_READ_ENTRY rd ipa level => rtt_read_entry c rd ipa level
  | RTT_UNMAP_UNPROTECTED rd ipa level => rtt_unmap_unprotected c rd ipa level
  | PSCI_COMPLETE calling target status => psci_complete c calling target status
  | RTT_FOLD rd ipa level => rtt_fold c rd ipa level
  | REC_AUX_COUNT rd => rec_aux_count c rd
  | RTT_INIT_RIPAS rd from top => rtt_init_ripas c rd from top
  | RTT_SET_RIPAS rd rec from top => rtt_set_ripas c rd rec from top
  | PAGE_OUT rd ipa dst tag ciphertext => page_out c rd ipa dst tag ciphertext
  | PAGE_IN rd data ipa src tag => page_in c host rd data ipa src tag
  | GRANT_CONNECT lender k borrower j => grant_connect c lender k borrower j
  | GRANT_BREAK rd k => grant_break c rd k
  end.

Definition perform (c : control) rec run (call : list N) i :=
  match i with
  | Compute f => Build_outcome Proceeds [Computes rec f] Keep []
  | Access ipa esr take place => access c rec run ipa esr take place
  | Smc oracle => serve c rec run call oracle
  | Wait esr => wait c rec run esr
  | Signal esr => signal c rec run esr
  | Interrupted => exit c rec run Nothing 1 [] []
  end.

Definition run_page (c : control) rec :=
  match use c rec with Rec _ => running (activities c rec) | _ => None end.

(** Besides the control state, a decision sees only one page of the host's, and a realm's call. *)
Definition decide (c : control) a (host : page) (call : list N) :=
  match a with
  | Call cmd => execute c host cmd
  | Read _ g => if branch "faults" (negb (is_hosts c g)) then only Faults else only Proceeds
  | Write _ g f =>
      if branch "faults" (negb (is_hosts c g)) then only Faults
      else Build_outcome Proceeds [Writes g f] Keep []
  | Step rec i =>
      match run_page c rec with Some run => perform c rec run call i | None => only Faults end
  end.

(** Data, as a step names it. *)
Inductive operand := HostPage (g : N) | Registers (rec : N) | Memory (rec p : N) (is_write : bool).

Definition page_read a :=
  match a with
  | Call (DATA_CREATE _ _ _ pa | REALM_CREATE _ pa | REC_CREATE _ _ pa | REC_ENTER _ pa
         | PAGE_IN _ _ _ pa _) => Some (HostPage (pa / 4096))
  | Read _ g => Some (HostPage g)
  | _ => None
  end.

Definition call_read (c : control) a :=
  match a with
  | Step rec (Smc _) => match run_page c rec with Some _ => Some (Registers rec) | None => None end
  | _ => None
  end.

Record move := {
  source : operand; target : operand; taken : page -> list N; placed : list N -> page -> page
}.

Definition emulate esr value (regs : page) : page :=
  let bits := access_bits esr in
  let sign := if bit esr 21 && bit value (bits - 1) then 2 ^ 64 - 2 ^ bits else 0 in
  let loaded := low (if bit esr 15 then 64 else 32) (low bits value + sign) in
  let i := field esr 16 5 in
  skip (length_of esr) (if bit esr 6 || (i =? 31) then regs else set regs i loaded).

Definition move_of fl :=
  let update x (f : page -> page) := Build_move x x (fun _ => []) (fun _ => f) in
  match fl with
  | Writes g f => update (HostPage g) f
  | Computes rec f => update (Registers rec) f
  | Loads rec p take place => Build_move (Memory rec p false) (Registers rec) take place
  | Stores rec p take place => Build_move (Registers rec) (Memory rec p true) take place
  | ShowsRegister rec i bits run =>
      Build_move (Registers rec) (HostPage run)
        (fun regs => [low bits (register regs i)]) (fun l p => write p GPRS l)
  | ShowsHostCall rec address run =>
      let i := address mod 4096 / 8 in
      Build_move (Memory rec (address / 4096) false) (HostPage run)
        (fun p => low 16 (p i) :: words p (i + 1) 31)
        (fun l p => set (write p GPRS (tl l)) IMM (hd 0 l))
  | Answered rec l =>
      update (Registers rec) (fun regs => skip 4 (write (write regs 0 [0; 0; 0; 0]) 0 l))
  | Emulated rec esr value => update (Registers rec) (emulate esr value)
  | Started rec entry context => update (Registers rec) (fun _ => reset entry [context])
  | Receives rec address offset l =>
      update (Memory rec (address / 4096) true) (fun p => write p (address mod 4096 / 8 + offset) l)
  end.

(** The granule that the hardware reaches. *)
Definition physical (b : books) x :=
  match x with
  | HostPage g => if is_hosts b g then Some g else None
  | Registers rec => match use b rec with Rec id => Some (vcpu id) | _ => None end
  | Memory rec p is_write =>
      match use b rec with Rec id => translate b (owner id) p is_write | _ => None end
  end.

(** [vault] is what ideal encryption remembers: the plaintext of each realm's versions. *)
Record machine := { ctl :> control; memory : store page; vault : store (store page) }.

Definition boot granules (content : store page) :=
  Build_machine (first_control granules) content (all (all zeros)).

Definition carry (b : books) (m : store page) fl : store page :=
  let mv := move_of fl in
  match physical b (source mv), physical b (target mv) with
  | Some from, Some to => set m to (placed mv (taken mv (m from)) (m to))
  | _, _ => m
  end.

(** What a granule gets when it leaves the state [Delegated]. Nothing is wiped on the way in. *)
Definition memory_after (m : store page) (v : store (store page)) ch : store page :=
  match ch with
  | Undelegate g | AddTable _ _ _ g => set m g zeros
  | NewRealm r sh => set (fill m (root sh) (roots sh) (fun _ => zeros)) r zeros
  | NewRec g id registers => set (set (set_each m (others id) zeros) (vcpu id) registers) g zeros
  | AddPage _ _ g _ content => set m g content
  | PageIn r _ g version => set m g (v r version)
  | _ => m
  end.

Definition vault_after (b : books) (m : store page) (v : store (store page)) ch :=
  match ch with PageOut r _ g => set2 v r (last_version b r + 1) (m g) | _ => v end.

Definition fetch (s : machine) (x : option operand) : page :=
  match x with
  | Some x => match physical s x with Some g => memory s g | None => zeros end
  | None => zeros
  end.

Definition host_input (s : machine) a := fetch s (page_read a).
Definition call_input (s : machine) a := call_in (fetch s (call_read s a)).
Definition decision (s : machine) a := decide s a (host_input s a) (call_input s a).

Definition apply (s : machine) o :=
  let m := fold_left (carry s) (flows o) (memory s) in
  {| ctl := control_after s o;
     memory := memory_after m (vault s) (does o);
     vault := vault_after s m (vault s) (does o) |}.

Definition step s a := apply s (decision s a).
Definition run (s : machine) (actions : list action) := fold_left step actions s.

(** The host is taken to see all that a decision sees, and every reply, even one to a realm. *)
Definition observation := (page * list N * reply)%type.
Definition observe s a : observation := (host_input s a, call_input s a, says (decision s a)).

Fixpoint observations s actions :=
  match actions with [] => [] | a :: rest => observe s a :: observations (step s a) rest end.

Definition reachable s := exists granules content actions, s = run (boot granules content) actions.

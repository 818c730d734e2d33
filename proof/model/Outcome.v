(** The rest of what the monitor remembers, and what it can decide.

    A decision is made from the [control] state, which holds no page and no register of a realm. It
    names the data that is to move, and never sees that data. *)

From Redoubt Require Export Books.

(** What a REC's last exit left for the host to finish. *)
Inductive request :=
| Nothing
| CpuOn (target entry context : N)
| Affinity (target : N)
| HostCall (address : N)
| RipasChange (from top : N) (s : ripas) (change_destroyed : bool)
| Emulatable (esr : N)
| Unemulatable (esr : N).

(** While it runs, [running] has the host's run page. *)
Record activity := { runnable : bool; running : option N; pending : request }.

Inductive consent := Undecided | Withheld | Given.

Record diary := {
  activities : store activity;
  consents : store consent;
  names : store (list N);
  created_recs : store N;
  vmids : store bool;
  receipts : store (store (list N)) (* The tag and the ciphertext of each version. *)
}.

Inductive note :=
| Activity (rec : N) (a : activity)
| Consent (r : N) (c : consent)
| Name (r : N) (name : list N)
| Created (r count : N)
| Vmid (v : N) (taken : bool)
| Receipt (r version : N) (sealed : list N).

Definition jot d n := {|
  activities := match n with Activity g a => set (activities d) g a | _ => activities d end;
  consents := match n with Consent r c => set (consents d) r c | _ => consents d end;
  names := match n with Name r x => set (names d) r x | _ => names d end;
  created_recs := match n with Created r x => set (created_recs d) r x | _ => created_recs d end;
  vmids := match n with Vmid v x => set (vmids d) v x | _ => vmids d end;
  receipts := match n with Receipt r v x => set2 (receipts d) r v x | _ => receipts d end
|}.

Record control := { book :> books; journal :> diary }.

Definition first_control granules := {|
  book := first_books granules;
  journal := {|
    activities := all (Build_activity false None Nothing); consents := all Undecided;
    names := all []; created_recs := all 0; vmids := all false; receipts := all (all [])
  |}
|}.

Definition request_of (c : control) rec := pending (activities c rec).

(** The ways in which data moves. [Ideal.lawful] says who may cause each. An instruction is any
    way to [take] words from one page, and to [place] them in another. *)
Inductive flow :=
| Writes (g : N) (f : page -> page)
| Computes (rec : N) (f : page -> page)
| Loads (rec p : N) (take : page -> list N) (place : list N -> page -> page)
| Stores (rec p : N) (take : page -> list N) (place : list N -> page -> page)
| ShowsRegister (rec index bits run : N)
| ShowsHostCall (rec address run : N)
| Answered (rec : N) (answer : list N)
| Emulated (rec esr value : N)
| Started (rec entry context : N)
| Receives (rec address offset : N) (content : list N).

Inductive reply :=
| Returns (status : N) (condition : string) (results : list N) (* To the host. *)
| Answers (status : N) (condition : string) (results : list N) (* To a realm, which runs on. *)
| Proceeds
| Aborts (* The realm takes an abort, and runs on. *)
| Faults (* A granule protection fault, or a step of a REC that is not running. *).

(** The flows come first, and then the change. *)
Record outcome := { says : reply; flows : list flow; does : change; notes : list note }.

Definition control_after (c : control) o :=
  {| book := after c (does o); journal := fold_left jot (notes o) c |}.

Definition only reply := Build_outcome reply [] Keep [].
Definition succeed results := Build_outcome (Returns 0 "" results) [].

(** A status, and the name of the failure condition. *)
Definition refusal := (N * string)%type.
Definition refuse results (why : refusal) := only (Returns (fst why) (snd why) results).

Definition INPUT := 1.
Definition REALM := 2.
Definition STATE := 2.
Definition REC := 3.
Definition RTT (h : N) := 4 + 256 * (if h =? 4 then 255 else 3 - h).
Definition NO_CONSENT := 0x40.
Definition NOT_AUTHENTIC := 0x41.

Definition when (status : N) (name : string) (holds : bool) : option refusal :=
  if branch name holds then Some (status, name) else None.

(** The first refusal of two checks. *)
Notation "a >> b" := (match a with Some why => Some why | None => b end)
  (at level 61, right associativity, only parsing).
(** Goes on with [k] unless the check [a] refuses. *)
Notation "a 'otherwise' fail ;; k" := (match a with Some why => fail why | None => k end)
  (at level 100, fail at level 99, k at level 200, only parsing).
Notation "a ;; k" := (match a with Some why => refuse [] why | None => k end)
  (at level 100, k at level 200, only parsing).

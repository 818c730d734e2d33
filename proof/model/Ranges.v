(** The ultracalls for ranges. Each is its standard command, for one granule after another. *)

From Redoubt Require Export Machine.

(** Repeats [command] at rising offsets, while it succeeds with results that [fit]. Gives the last
    results, and how many it has done. *)
Fixpoint repeat_call (command : N -> command) (fit : N -> list N -> bool) (most : nat)
    (s : machine) (last : list N) (done : N) : machine * list N * N :=
  match most with
  | O => (s, last, done)
  | S n =>
      let o := decision s (Call (command (done * 4096))) in
      match says o with
      | Returns 0 _ results =>
          if fit (done * 4096) results
          then repeat_call command fit n (apply s o) results (done + 1)
          else (s, last, done)
      | _ => (s, last, done)
      end
  end.

(** A range ends with the 2 MiB block of [address]. Its first results, if any, are a granule that
    the later ones must follow, and an address. *)
Definition range (command : N -> command) (address count most : N) (s : machine) : machine * reply :=
  if branch "count_valid" (count =? 0) then (s, Returns INPUT "count_valid" [])
  else
    let o := decision s (Call (command 0)) in
    match says o with
    | Returns 0 _ first =>
        let count := N.min (N.min count most) (room 0 (address / 4096)) in
        let fit offset results := match first with [] => true | g :: _ => hd 0 results =? g + offset end in
        let '(s', last, done) := repeat_call command fit (N.to_nat (count - 1)) (apply s o) first 1 in
        let done := if branch "does all" (done =? count) then count else done in
        (s', Returns 0 "" (firstn 1 first ++ tl last ++ [done]))
    | refusal => (s, refusal)
    end.

Definition delegate_range pa count := range (fun o => GRANULE_DELEGATE (pa + o)) pa count 512.
Definition undelegate_range pa count := range (fun o => GRANULE_UNDELEGATE (pa + o)) pa count 512.
Definition data_create_range rd data ipa src count :=
  range (fun o => DATA_CREATE rd (data + o) (ipa + o) (src + o)) ipa count 32.
Definition data_create_unknown_range rd data ipa count :=
  range (fun o => DATA_CREATE_UNKNOWN rd (data + o) (ipa + o)) ipa count 512.
Definition data_destroy_range rd ipa count := range (fun o => DATA_DESTROY rd (ipa + o)) ipa count 512.

(** Stores, pages and loops. Every number is an unbounded [N]. *)

From Coq Require Export String NArith List Bool.
Export ListNotations.
Open Scope bool_scope.
Open Scope N_scope.

Definition within (first count x : N) := (first <=? x) && (x <? first + count).
Definition member (x : N) (l : list N) := existsb (N.eqb x) l.

(** Only these four make stores, so that the extracted model can keep them as search trees. *)
Definition store (A : Type) := N -> A.
Definition all {A} (v : A) : store A := fun _ => v.
Definition set {A} (m : store A) (k : N) (v : A) : store A := fun x => if x =? k then v else m x.
Definition set_each {A} (m : store A) (keys : list N) (v : A) : store A :=
  fun x => if member x keys then v else m x.
Definition fill {A} (m : store A) (first count : N) (f : N -> A) : store A :=
  fun x => if within first count x then f x else m x.

Definition set2 {A} (m : store (store A)) (k j : N) (v : A) := set m k (set (m k) j v).

Fixpoint count_up (first : N) (count : nat) : list N :=
  match count with O => [] | S n => first :: count_up (N.succ first) n end.

Fixpoint run_length (wanted : N -> bool) (first : N) (most : nat) : N :=
  match most with
  | O => 0
  | S n => if wanted first then N.succ (run_length wanted (N.succ first) n) else 0
  end.

Definition count_while wanted first most := run_length wanted first (N.to_nat most).
Definition every wanted first count := count_while wanted first count =? count.

Fixpoint same (a b : list N) : bool :=
  match a, b with
  | [], [] => true
  | x :: a, y :: b => (x =? y) && same a b
  | _, _ => false
  end.

(** The 512 words of a granule. *)
Definition page := store N.
Definition zeros : page := all 0.
Definition words (p : page) (first count : N) := map p (count_up first (N.to_nat count)).
Definition word (l : list N) (i : N) := nth (N.to_nat i) l 0.
Definition size (l : list N) := N.of_nat (length l).
Definition write (p : page) (first : N) (l : list N) : page :=
  fill p first (size l) (fun i => word l (i - first)).

Definition low (bits x : N) := x mod 2 ^ bits.
Definition field (x first bits : N) := low bits (x / 2 ^ first).
Definition bit (x i : N) := field x i 1 =? 1.
Definition misaligned (x unit : N) := negb (x mod unit =? 0).
Definition minus (x : N) := 2 ^ 64 - x.

(** Names a decision. The extracted model counts how often it goes each way. *)
Definition branch (name : string) (b : bool) := b.

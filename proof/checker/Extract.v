(** The model as an OCaml program. Numbers become Zarith's, and stores become search trees. No
    theorem depends on this. *)

From Coq Require Import ExtrOcamlBasic ExtrOcamlNativeString.
From Redoubt Require Import Ranges.

Extract Inductive nat => "int" ["0" "succ"] "(fun zero more n -> if n = 0 then zero () else more (n - 1))".
(* These are only ever literals and counts of pages. *)
Extract Inductive positive => "int" ["Number.odd" "Number.even" "1"] "Number.no_match".
Extract Inductive N => "Z.t" ["Z.zero" "Z.of_int"] "Number.by_cases".

Extract Inlined Constant N.succ => "Z.succ".
Extract Inlined Constant N.add => "Z.add".
Extract Inlined Constant N.sub => "Number.sub".
Extract Inlined Constant N.mul => "Z.mul".
Extract Inlined Constant N.div => "Z.div".
Extract Inlined Constant N.modulo => "Z.rem".
Extract Inlined Constant N.pow => "Number.pow".
Extract Inlined Constant N.min => "Z.min".
Extract Inlined Constant N.max => "Z.max".
Extract Inlined Constant N.eqb => "Z.equal".
Extract Inlined Constant N.leb => "Z.leq".
Extract Inlined Constant N.ltb => "Z.lt".
Extract Inlined Constant N.land => "Z.logand".
Extract Inlined Constant N.lor => "Z.logor".
Extract Inlined Constant N.to_nat => "Z.to_int".
Extract Inlined Constant N.of_nat => "Z.of_int".
Extract Inlined Constant N.succ_pos => "Number.succ_pos".

Extract Inlined Constant all => "Store.all".
Extract Inlined Constant set => "Store.set".
Extract Inlined Constant set_each => "Store.set_each".
Extract Inlined Constant fill => "Store.fill".
Extract Inlined Constant branch => "Coverage.branch".

Extraction "checker/model.ml" boot decision apply delegate_range undelegate_range data_create_range
  data_create_unknown_range data_destroy_range.

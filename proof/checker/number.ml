(* What the extracted model needs besides Zarith. *)

let even p = 2 * p
let odd p = (2 * p) + 1
let no_match _ _ _ _ = failwith "the model takes no number apart"
let by_cases zero positive n = if Z.equal n Z.zero then zero () else positive (Z.to_int n)
let succ_pos n = Z.to_int n + 1
let sub a b = if Z.leq a b then Z.zero else Z.sub a b

let pow base exponent =
  match (Z.to_int base, Z.to_int exponent) with
  | 2, n -> Z.shift_left Z.one n
  | 512, n -> Z.shift_left Z.one (9 * n)
  | _, n -> Z.pow base n

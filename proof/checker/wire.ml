(* Reads what `replay/src/checker.rs` sends: lists of 64-bit words, each after its length. *)

let buffer = Bytes.create 8

let word () =
  really_input stdin buffer 0 8;
  let word = Z.of_int64 (Bytes.get_int64_le buffer 0) in
  if Z.sign word < 0 then Z.extract word 0 64 else word

let int () = Z.to_int (word ())
let list () = List.init (int ()) (fun _ -> word ())
let text () = really_input_string stdin (int ())

(* Words of a page, each after its index. *)
let rec pairs = function index :: value :: rest -> (index, value) :: pairs rest | _ -> []

(* The model's stores are functions. Chains of closures would get slower with each change, so each
   of these has a search tree, which it hands over when it is asked for a key that no store has. *)

module Keys = Map.Make (Int)

type 'a tree = { default : 'a; changed : 'a Keys.t }

let of_tree (tree : 'a tree) : Z.t -> 'a =
  let lookup key =
    if key == Z.minus_one then Obj.magic tree
    else if not (Z.fits_int key) then tree.default
    else match Keys.find_opt (Z.to_int key) tree.changed with Some v -> v | None -> tree.default
  in
  Sys.opaque_identity lookup

let to_tree (store : Z.t -> 'a) : 'a tree = Obj.magic (store Z.minus_one)

let add key value tree =
  let changed =
    if value == tree.default then Keys.remove key tree.changed else Keys.add key value tree.changed
  in
  { tree with changed }

let all default = of_tree { default; changed = Keys.empty }
let set store key value = of_tree (add (Z.to_int key) value (to_tree store))
let set_each store keys value = List.fold_left (fun store key -> set store key value) store keys

let fill store first count f =
  let tree = ref (to_tree store) in
  for key = Z.to_int first to Z.to_int first + Z.to_int count - 1 do
    tree := add key (f (Z.of_int key)) !tree
  done;
  of_tree !tree

(* The keys whose values are not the first, in order and with those values. *)
let changes store = Keys.bindings (to_tree store).changed

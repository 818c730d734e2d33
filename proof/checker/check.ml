(* Takes the model through the steps on stdin, and stops at the first reply or granule in which it
   differs from the monitor. With --every-branch, it also fails if a branch was never reached. *)

let z = Z.of_int
let equal = List.equal Z.equal
let hex words = String.concat " " (List.map (Z.format "%x") words)
let fail format = Printf.kfprintf (fun _ -> exit 1) stderr format

(* How many steps there have been, and how many were calls that the model does not have. *)
let steps = ref 0
let passed_over = ref 0
let last_step = ref []

let differ what ~model ~monitor =
  fail "The model and the monitor differ in %s, after step %d: %s\n  model:   %s\n  monitor: %s\n"
    what !steps (hex !last_step) model monitor

(* Shows a few words, from the first that differs. *)
let compare_words what model monitor =
  let show words = hex (List.filteri (fun i _ -> i < 12) words) in
  let rec from index = function
    | x :: model, y :: monitor when Z.equal x y -> from (index + 1) (model, monitor)
    | [], [] -> ()
    | model, monitor ->
      let what = Printf.sprintf "%s from word %d on" (what ()) index in
      differ what ~model:(show model) ~monitor:(show monitor)
  in
  from 0 (model, monitor)

(* Result registers that a call does not have are zero. *)
let rec trim = function
  | [] -> []
  | word :: rest -> ( match trim rest with [] when Z.equal word Z.zero -> [] | rest -> word :: rest)

(* An answer to a realm is in its registers, and is compared there. *)
let compare_reply (says : Model.reply) reply condition =
  let words, name =
    match says with
    | Returns (status, condition, results) -> (z 1 :: status :: results, condition)
    | Answers _ | Proceeds -> ([ z 2 ], "")
    | Aborts -> ([ z 3 ], "")
    | Faults -> ([ z 4 ], "")
  in
  if not (equal (trim words) (trim reply) && name = condition) then
    differ "the reply" ~model:(hex words ^ " " ^ name) ~monitor:(hex reply ^ " " ^ condition)

let take_step s =
  let step = Wire.list () in
  let oracle = Wire.list () in
  let reply = Wire.list () in
  let condition = Wire.text () in
  incr steps;
  last_step := step;
  match Steps.perform step oracle s with
  | Some (after, says) ->
    compare_reply says reply condition;
    after
  | None ->
    incr passed_over;
    s

(* [granules] are the monitor's, of which only the changed ones are sent. Every granule that may
   have changed on either side is compared. *)
let compare_state ~before ~after granules =
  let is_sent = Array.make (Array.length granules) false in
  for _ = 1 to Wire.int () do
    let index = Wire.int () in
    granules.(index) <- Wire.list ();
    is_sent.(index) <- true
  done;
  let compare index monitor =
    let g = z (Describe.first_granule + index) in
    if is_sent.(index) || not (Describe.is_unchanged before after g) then
      compare_words (fun () -> "granule " ^ hex [ g ]) (Describe.granule after g) monitor
  in
  Array.iteri compare granules;
  compare_words (fun () -> "the VMIDs") (Describe.vmids after) (Wire.list ())

let compare_some (s : Model.machine) =
  let g = Wire.word () in
  let indexes, monitor = List.split (Wire.pairs (Wire.list ())) in
  let what () = Printf.sprintf "granule %s, at the indexes %s," (hex [ g ]) (hex indexes) in
  compare_words what (List.map (s.memory g) indexes) monitor

let boot size = Model.boot (z size) Model.(Store.all zeros)

(* The numbers are those of `Message`. [compared] is the machine as of the last comparison. *)
let rec follow s ~compared granules =
  match Wire.int () with
  | 0 -> ()
  | 1 ->
    let size = Wire.int () in
    let s = boot size in
    follow s ~compared:s (lazy (Array.make size (Describe.granule s (z Describe.first_granule))))
  | 2 -> follow (take_step s) ~compared granules
  | 3 ->
    compare_state ~before:compared ~after:s (Lazy.force granules);
    follow s ~compared:s granules
  | 4 ->
    compare_some s;
    follow s ~compared granules
  | kind -> fail "There is no message of kind %d.\n" kind

let report_branches () =
  match (Coverage.missed Names.all, Coverage.ways ()) with
  | [], ((count, rarest) :: _ as ways) ->
    Printf.printf "All %d branches were reached. The rarest, %d times, was \"%s\".\n"
      (List.length ways) count rarest
  | missed, _ -> fail "Never reached:\n  %s\n" (String.concat "\n  " missed)

let () =
  follow (boot 0) ~compared:(boot 0) (lazy [||]);
  Printf.printf "The model agrees in all %d steps, of which %d were calls that it does not have.\n"
    !steps !passed_over;
  if Array.mem "--every-branch" Sys.argv then report_branches ()

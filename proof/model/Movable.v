(** The host's commands for paging and grants, as in [monitor/core/src/movable].

    Encryption is ideal. A tag and a ciphertext are any words at all, which come with the command
    and so say nothing of the page. Only those very words decrypt, for that realm and version. *)

From Redoubt Require Export Checks.

Section Commands.
  Variables (c : control) (host : page).

  Definition page_out rd ipa dst (tag : list N) (ciphertext : page) :=
    let r := rd / 4096 in
    let p := ipa / 4096 in
    let t := trees c r in
    let g := granule_of (t 0 p) in
    let spend (why : refusal) := Build_outcome (Returns (fst why) (snd why) []) [] (SpendVersion r) [] in
    a_realm c rd ;; has_consented c r ;; a_page c r ipa ;;
    walks t 0 p ;; entry_is 0 (is_private_ram (t 0 p)) ;;
    hosts c "dst" dst otherwise spend ;;
    {| says := Returns 0 "" (g * 4096 :: tag);
       flows := [Writes (dst / 4096) (fun _ => ciphertext)];
       does := PageOut r p g;
       notes := [Receipt r (last_version c r + 1) (tag ++ words ciphertext 0 512)] |}.

  Definition page_in rd data ipa src (tag : list N) :=
    let r := rd / 4096 in
    let e := entry_at c r (ipa / 4096) in
    delegated c "data" data ;; hosts c "src" src ;; a_realm c rd ;; has_consented c r ;;
    a_page c r ipa ;;
    when NOT_AUTHENTIC "not_paged_out" (negb (is_paged_out e)) ;;
    when NOT_AUTHENTIC "tag" (negb (same (tag ++ words host 0 512) (receipts c r (version_of e)))) ;;
    succeed [] (PageIn r (ipa / 4096) (data / 4096) (version_of e)) [].

  Definition a_party rd k := a_realm c rd >> a_slot c (rd / 4096) k.

  Definition pages_are r s (wanted : entry -> bool) :=
    walks (trees c r) 0 (first_page s) >>
    entry_is 0 (streak (trees c r) 0 (first_page s) (count s) (fun _ => wanted) =? count s).

  Definition grant_connect lender k borrower j :=
    let r := lender / 4096 in
    let r' := borrower / 4096 in
    let offer := slots c r k in
    let acceptance := slots c r' j in
    let is_active r := match stages c r with Active => true | _ => false end in
    in_order lender borrower (a_party lender k) (a_party borrower j) ;;
    when REALM "realm_state" (negb (is_active r && is_active r')) ;;
    when REALM "no_offer" (negb (slot_code offer =? 1)) ;;
    when REALM "no_acceptance" (negb (slot_code acceptance =? 2)) ;;
    when REALM "borrower_name" (negb (same (peer_name (wish offer)) (names c r'))) ;;
    when REALM "lender_name" (negb (same (peer_name (wish acceptance)) (names c r))) ;;
    when REALM "terms"
      (negb ((label (wish offer) =? label (wish acceptance)) && (count offer =? count acceptance)
             && Bool.eqb (writable (wish offer)) (writable (wish acceptance)))) ;;
    pages_are r offer is_private_ram ;;
    pages_are r' acceptance (fun e => negb (is_live e) && has_ripas Empty e) ;;
    succeed [] (Connect r k r' j) [].

  Definition grant_break rd k :=
    let r := rd / 4096 in
    a_party rd k ;;
    if branch "connected" (is_connected (slots c r k)) then succeed [] (disconnect c r k false) []
    else succeed [] Keep [].
End Commands.

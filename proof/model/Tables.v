(** A realm's translation tables, as in [monitor/core/src/rtt].

    Addresses here are page numbers. An entry's height is 3 minus its level, and entry [i] of
    height [h] covers the pages whose number divided by [span h] is [i]. The root tables hang from
    entries one above the root's height, which stand for the pointer in the realm's descriptor. *)

From Redoubt Require Export Base.

Inductive ripas := Empty | Ram | Destroyed.

(** The code has one entry for both sides of a grant, without [slot]. No command tells the two
    apart, or reads [slot]. *)
Inductive entry :=
| Unassigned (s : ripas)
| PagedOut (version : N)
| Assigned (g : N) (s : ripas)
| Lent (g slot : N)
| Borrowed (g : N) (writable : bool) (slot : N)
| UnassignedNs
| AssignedNs (descriptor : N)
| Table (g : N).

Definition ripas_code s := match s with Empty => 0 | Ram => 1 | Destroyed => 2 end.

Definition ripas_of e :=
  match e with
  | Unassigned s | Assigned _ s => Some s
  | PagedOut _ => Some Destroyed
  | Lent _ _ | Borrowed _ _ _ => Some Ram
  | _ => None
  end.

Definition ripas_or_empty e := match ripas_of e with Some s => s | None => Empty end.

Definition has_ripas s e :=
  match ripas_of e, s with
  | Some Empty, Empty | Some Ram, Ram | Some Destroyed, Destroyed => true
  | _, _ => false
  end.

Definition with_ripas s e :=
  match e with
  | Unassigned _ | PagedOut _ => Unassigned s
  | Assigned g _ => Assigned g s
  | _ => e
  end.

Definition is_table e := match e with Table _ => true | _ => false end.
Definition is_assigned e := match e with Assigned _ _ => true | _ => false end.
Definition is_private_ram e := match e with Assigned _ Ram => true | _ => false end.
Definition is_granted e := match e with Lent _ _ | Borrowed _ _ _ => true | _ => false end.
Definition is_shared e := match e with AssignedNs _ => true | _ => false end.
Definition is_paged_out e := match e with PagedOut _ => true | _ => false end.
Definition holds_granule e := is_table e || is_assigned e || is_granted e.
Definition is_live e := holds_granule e || is_shared e.

Definition granule_of e :=
  match e with Assigned g _ | Lent g _ | Borrowed g _ _ | Table g => g | _ => 0 end.
Definition version_of e := match e with PagedOut v => v | _ => 0 end.

(** The part of a block that starts [offset] pages in. Grants and tables have no parts. *)
Definition part e (offset : N) :=
  match e with
  | Assigned g s => Assigned (g + offset) s
  | AssignedNs d => AssignedNs (d + offset * 4096)
  | PagedOut _ => Unassigned Destroyed
  | Unassigned _ | UnassignedNs => e
  | _ => Unassigned Empty
  end.

Definition tree := store (store entry).
Definition bare : tree := all (all UnassignedNs).
Definition put (t : tree) (h first count : N) (f : N -> entry) : tree :=
  set t h (fill (t h) first count f).

Definition span (h : N) := 512 ^ h.
Definition bytes (h : N) := span h * 4096.

(** Whether the table of entry [i] exists. *)
Definition present (t : tree) (h i : N) := is_table (t (h + 1) (i / 512)).

Fixpoint seen (fuel : nat) (t : tree) (h i : N) : entry :=
  match fuel with
  | O => UnassignedNs
  | S n =>
      if present t h i then t h i else part (seen n t (h + 1) (i / 512)) (i mod 512 * span h)
  end.

(** What the tables say of page [p]. *)
Definition view (t : tree) (p : N) := seen 5 t 0 p.

Fixpoint climb (fuel : nat) (t : tree) (h i : N) : N :=
  match fuel with
  | O => h
  | S n => if present t h i then h else climb n t (h + 1) (i / 512)
  end.

(** The height at which a walk towards entry [i] of height [h] ends. *)
Definition reached := climb 4.

(** How many entries its table has from [i] on. At level -1 a table has 16. *)
Definition room (h i : N) := (if h =? 4 then 16 else 512) - i mod 512.

(** How many entries in a row are [wanted], from [i] on and within its table. *)
Definition streak (t : tree) (h i most : N) (wanted : N -> entry -> bool) :=
  count_while (fun j => wanted j (t h j)) i (N.min most (room h i)).

Definition next_live (t : tree) (h i : N) :=
  (i + streak t h i 512 (fun _ e => negb (is_live e))) * bytes h.

Definition ADDRESS := 0xffff_ffff_f000.
Definition HIGH_ADDRESS := 0x3_0000_0000_0300.

Definition is_part (whole : entry) (offset : N) (e : entry) :=
  match part whole offset, e with
  | Unassigned s, (Unassigned _ | PagedOut _) => has_ripas s e
  | Assigned g s, Assigned g' _ => (g =? g') && has_ripas s e
  | AssignedNs d, AssignedNs d' => d =? d'
  | UnassignedNs, UnassignedNs => true
  | _, _ => false
  end.

Definition can_be_block (h : N) e :=
  match e with
  | Assigned g _ => (h <=? 2) && negb (misaligned g (span h))
  | AssignedNs d => (h <=? 2) && negb (misaligned (N.land d ADDRESS) (bytes h))
  | _ => negb (is_live e)
  end.

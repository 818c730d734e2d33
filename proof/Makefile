# `cargo xtask prove` runs this on a copy. To step through a proof in an editor, run it here first.

COQ_FILES := $(wildcard model/*.v lemmas/*.v) checker/Extract.v Theorems.v Witnesses.v
COQ_PATHS := $(file < _CoqProject)
COQC := coqc -q -noglob -w +default $(COQ_PATHS)

# In the order in which they depend on one another.
CHECKER := $(addprefix checker/, number.ml store.ml coverage.ml model.mli model.ml names.ml \
	wire.ml steps.ml describe.ml check.ml)

.DELETE_ON_ERROR:
.PHONY: all
all: Witnesses.vo checker/check

%.vo: %.v
	$(COQC) $<

# A line for each theorem, and then what Coq says that it rests on.
assumptions.txt: Theorems.vo Witnesses.vo
	echo 'From Redoubt Require Import Theorems Witnesses.' > Assumptions.v
	sed -n 's/^Theorem \(\w*\).*/Goal True. idtac "Theorem \1". Abort. Print Assumptions \1./p' \
		Theorems.v Witnesses.v >> Assumptions.v
	$(COQC) Assumptions.v > $@

checker/model.ml checker/model.mli &: checker/Extract.vo
	touch checker/model.ml checker/model.mli

# Every string in the model names a decision, or is a part of such a name.
checker/names.ml: checker/model.ml
	{ echo 'let all = ['; grep -o '"[^"]*"' $< | sort -u | sed 's/$$/;/'; echo ']'; } > $@

checker/check: $(CHECKER)
	ocamlfind ocamlopt -package zarith -linkpkg -warn-error +a -I checker $^ -o $@

dependencies.mk: $(COQ_FILES)
	coqdep $(COQ_PATHS) $^ > $@

include dependencies.mk

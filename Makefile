# The front door. The first target that needs them creates .venv and installs the tools.

GEN ?= v5e
SIZE ?= 8
BACKEND ?= fast
SIM ?= verilator
SEED ?= 1
TARGET ?= ecp5
PYTHON ?= python3

BIN := .venv/bin
PRESETS := $(basename $(notdir $(wildcard tpugen/arch/presets/*.yaml)))
SHARDS := $(shell sed -n 's/^\([a-z0-9-]*\):.*/\1/p' tests/shards.yaml)
OSU018 := /usr/share/qflow/tech/osu018/osu018_stdcells.lib
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
apt_install = { $(SUDO) apt-get update && $(SUDO) apt-get install --yes --no-install-recommends $(1); }
# The targets that install what these shards need.
needs = $(filter cells,$(1)) $(if $(filter software,$(1)),browser)
# A variable as one shell word, whatever it holds.
quote = '$(subst ','\'',$(1))'
CHIP = $(call quote,$(GEN))
SIZED := --size $(call quote,$(SIZE))
# A chip file keeps its own size, unless SIZE is given.
SIZED_UNLESS_FILE = $(if $(and $(filter file,$(origin SIZE)),$(shell test -f $(CHIP) && echo yes)),,$(SIZED))
label = $(call quote,$(basename $(notdir $(1)))-$(SIZE))
WAVING := $(filter-out 0,$(WAVES))
ROUTING := $(if $(filter ecp5,$(TARGET)),$(if $(filter 0,$(ROUTE)),,--route))

.PHONY: help sim test regress cells browser shards replay graph truesize verilog synth soc bench lint docs operators clean

help: ## Show this list
	@sed -n 's/^\([a-z]*\):.* ## \(.*\)/\1#\2/p' Makefile | awk -F'#' '{printf "make %-9s %s\n", $$1, $$2}'
	@echo "Defaults: GEN=v5e SIZE=8 BACKEND=fast SIM=verilator SEED=1. GEN may be a chip file."

sim: .venv/run ## Run a digits MLP on the RTL [GEN SIZE BACKEND WAVES=1]
	@mkdir -p build
	@$(BIN)/python examples/digits.py $(CHIP) $(SIZED) --backend $(call quote,$(BACKEND)) \
		$(if $(WAVING),--waves build/digits.fst)

ifdef BLOCK
test: .venv/run
	@$(BIN)/python -m tpugen.testbench $(call quote,$(BLOCK)) --chip $(CHIP) \
		$(if $(filter file,$(origin SIZE)),--size 4,$(SIZED)) \
		--simulator $(call quote,$(SIM)) --seed $(call quote,$(SEED)) $(if $(WAVING),--waves)
else
test: .venv/dev ## Run the tests, or one cocotb bench at size 4 [SEED; BLOCK SIM GEN SIZE WAVES=1]
	$(BIN)/pytest -n auto --dist loadgroup --seed $(call quote,$(SEED)) --junitxml build/test.xml
endif

REGRESS = $(BIN)/pytest -n auto --dist loadgroup --seed $(call quote,$(SEED)) -m "" \
	--simulator $(call quote,$(SIM))
ifdef ONLY
regress: .venv/dev $(call needs,$(SHARD))
	$(REGRESS) --junitxml build/regress.xml -k $(call quote,$(ONLY)) \
		$(if $(SHARD),--shard $(call quote,$(SHARD)))
else
regress: .venv/dev $(call needs,$(or $(SHARD),$(SHARDS))) ## Every test, a shard at a time, or those named [SHARD ONLY SEED SIM]
	@failed=; for shard in $(foreach name,$(or $(SHARD),$(SHARDS)),$(call quote,$(name))); do \
		echo "Shard $$shard"; \
		$(REGRESS) --junitxml "build/regress/$$shard.xml" --shard "$$shard" || failed="$$failed $$shard"; \
	done; test -z "$$failed" || { echo "These shards failed:$$failed"; exit 1; }
endif

# conda-forge has neither. Where apt fails, the other shards still run, and the tests say what is missing.
cells: ## Install OpenSTA and a cell library with apt, unless they are there
	-@{ command -v sta >/dev/null && test -f "$${TPUGEN_OSU018:-$(OSU018)}"; } || \
		$(call apt_install,opensta qflow-tech-osu018)

browser: ## Install Chromium with apt, unless it or Chrome is there
	-@command -v chromium >/dev/null || command -v google-chrome >/dev/null || $(call apt_install,chromium)

shards: ## List the shards of make regress
	@printf '%s\n' $(SHARDS)

replay: .venv/run ## Run one random program against the model, with waves [GEN SIZE SEED]
	@$(BIN)/python -m tpugen.testbench.programs $(CHIP) $(SIZED_UNLESS_FILE) --seed $(call quote,$(SEED))

graph: .venv/dev ## Print one random graph, and run it against ONNX Runtime and JAX [GEN SIZE SEED BACKEND]
	@$(BIN)/python -m tpugen.testbench.graphs $(CHIP) $(SIZED_UNLESS_FILE) --seed $(call quote,$(SEED)) \
		--backend $(call quote,$(BACKEND))

truesize: .venv/run ## Build a whole chip at true size, and fill its arrays in each type [GEN]
	@$(BIN)/python scripts/true_size.py $(CHIP)

verilog: .venv/run ## Export Verilog into build/verilog [GEN=all SIZE=full BLOCK]
	@$(foreach gen,$(if $(filter all,$(GEN)),$(PRESETS),$(GEN)), \
		$(BIN)/tpugen generate $(call quote,$(gen)) $(SIZED) -o build/verilog/$(call label,$(gen)) \
		$(if $(BLOCK),--block $(call quote,$(BLOCK))) &&) true

# The default chip is too large to route.
ifeq ($(origin GEN) $(ROUTING) $(BLOCK),file --route )
synth: GEN = examples/chips/ulx3s.yaml
endif
synth: .venv/dev ## Area by block, and on ecp5 Fmax unless ROUTE=0 [GEN SIZE BLOCK TARGET=xc7|generic]
	@$(BIN)/tpugen synth $(CHIP) --target $(call quote,$(TARGET)) -o build/synth/$(call label,$(GEN)) \
		$(SIZED_UNLESS_FILE) $(ROUTING) $(if $(BLOCK),--block $(call quote,$(BLOCK)))

soc: .venv/dev ## Run a CNN on a LiteX SoC in its simulator, or build it for a board [ULX3S=1]
	@$(BIN)/python examples/litex_soc.py $(if $(filter-out 0,$(ULX3S)),--ulx3s)

bench: .venv/dev ## Measure cycles and utilisation against their targets [ONLY="kernels v7"]
	@PYTHONPATH=examples $(BIN)/python scripts/bench.py $(foreach group,$(ONLY),$(call quote,$(group)))

lint: .venv/dev ## Check style, types, import layers and the generated docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/reference.py --check

docs: .venv/dev ## Write the reference tables and the pictures in docs/ again
	@$(BIN)/python scripts/reference.py
	@$(BIN)/python scripts/timing_diagrams.py
	@PYTHONPATH=examples $(BIN)/python scripts/run_picture.py

operators: .venv/run ## Run all of ONNX's node tests, and write docs/operators.md from them
	@$(BIN)/python scripts/operators.py

clean: ## Remove build/ (.venv and the tool cache stay)
	rm -rf build

# pip would compile the bytecode on one core, and leave out tpugen's own. As in pip, a file that does
# not compile is no error: some packages have files for other versions of Python.
install = $(BIN)/python -m pip install --quiet --no-compile --editable '.[$(1)]' && \
	{ $(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib tpugen rtl models testbench || true; }

# Each stamp is written last, so an interrupted install is redone.
.venv/run: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tpugen needs Python 3.11 or later; try PYTHON=python3.11")'
	@echo "Installing tpugen into .venv"
	@$(PYTHON) -m venv .venv
	@$(call install,examples)
	@touch $@

.venv/dev: .venv/run
	@echo "Installing the development tools into .venv"
	@$(call install,dev)
	@touch $@

# `make help` lists the targets. Each installs the tools it needs: see tests/scripts/setup.sh.

HSM_CACHE ?= $(CURDIR)/.cache
export HSM_CACHE
export PATH := $(HSM_CACHE)/bin:$(PATH)
SETUP := tests/scripts/setup.sh

.PHONY: help build demo dev test lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Every target selects the whole workspace, so they all share one build of the dependencies.
build: ## Build the debug binaries
	cargo build --locked --workspace

demo: ## Show a secret travel from a SoftHSM token to a Kubernetes Secret
	@$(SETUP) control-plane token
	@$(MAKE) --no-print-directory build
	@tests/scripts/demo.sh

dev: ## Leave the demo's set-up running, to try things by hand
	@$(SETUP) control-plane token
	@$(MAKE) --no-print-directory build
	@tests/scripts/dev.sh

test: ## Run every test that needs no root
	@$(SETUP) control-plane token helm
	cargo test --locked --workspace

lint: ## Run the formatters' checks and the linters
	@$(SETUP) lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck -x .ci/run $$(find tests -name '*.sh' -not -path '*/node_modules/*')

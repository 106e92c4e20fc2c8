# `make help` lists the targets. Each installs the tools it needs: see tests/scripts/setup.sh.

HSM_CACHE ?= $(CURDIR)/.cache
export HSM_CACHE
export PATH := $(HSM_CACHE)/bin:$(PATH)
SETUP := tests/scripts/setup.sh
BINARIES := $(or $(CARGO_TARGET_DIR),target)
CLUSTER := tests/scripts/cluster/run.sh
BENCH := cargo test --locked --workspace --release --test bench

# For `make image`. TARGET=yubihsm adds YubiHSM's module.
PLATFORMS ?= linux/amd64,linux/arm64
TARGET ?= operator
BUILDER ?= $(shell docker buildx version >/dev/null 2>&1 && echo docker || echo buildah)
BUILD_FLAGS ?=
# buildah 1.28 leaves this empty in a FROM line, and would then compile under emulation.
BUILDPLATFORM ?= linux/$(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

.PHONY: help build demo dev test test-oldest test-downgrade test-upgrade soak soak-broken fuzz-api test-cluster test-ipv6 test-image bench bench-cluster cluster lint image plugin dist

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
	@$(SETUP) control-plane token modules tpm helm gitops s3 peers browser
	cargo test --locked --workspace --no-fail-fast

test-oldest: ## Run the end-to-end tests on the oldest Kubernetes that the chart accepts. ONLY=name picks some
	@$(SETUP) control-plane oldest-kubernetes token modules tpm helm gitops s3 peers browser
	HSM_KUBERNETES=$(HSM_CACHE)/oldest-kubernetes cargo test --locked --workspace --test e2e -- $(ONLY)

test-downgrade: build ## Have release 1.0.0, built from Git, and this one take turns on a token and a backup
	@$(SETUP) token
	tests/scripts/downgrade.sh $(BINARIES)/debug/hsm-operator

soak: ## Write under faults and check the promises. DURATION=5m by default; SEED=n repeats a run's choices
	@$(SETUP) control-plane token tpm helm
	SEED=$(SEED) DURATION=$(DURATION) cargo test --locked --workspace --test soak -- --nocapture

soak-broken: ## Show that the soak fails on a build that breaks each promise. ONLY="3 10" picks some
	@$(SETUP) control-plane token tpm helm
	tests/scripts/soak-broken.sh $(BINARIES) $(ONLY)

fuzz-api: ## Send the REST API requests that schemathesis makes of its OpenAPI document; needs Python. SEED=n repeats them
	@$(SETUP) control-plane token
	@$(MAKE) --no-print-directory build
	tests/scripts/fuzz-api.sh $(SEED)

test-cluster: ## Install the chart on two real nodes and test it; needs root. ONLY=name picks scenarios
	@$(SETUP) cluster
	cargo test --locked --workspace --test cluster --no-run
	$(CLUSTER) $(BINARIES)/debug/hsm-operator cargo test --frozen --workspace --test cluster -- --test-threads=1 $(ONLY)

test-upgrade: ## Upgrade a running install of release 1.0.0, built from Git, on those nodes; needs root
	@$(SETUP) cluster
	cargo test --locked --workspace --test upgrade --no-run
	RELEASED=$$(tests/scripts/release.sh) && export RELEASED && \
		$(CLUSTER) $(BINARIES)/debug/hsm-operator cargo test --frozen --workspace --test upgrade

test-ipv6: ## Install the chart on those nodes with IPv6 alone, and then with both families; needs root
	for families in 6 '4 6'; do IP_FAMILIES=$$families $(MAKE) --no-print-directory test-cluster ONLY=network:: || exit; done

test-image: ## Build the whole image from a clone of HEAD, and sync a secret with it on those nodes; needs root. ONLY= as above
	@$(SETUP) cluster registry
	cargo test --locked --workspace --test cluster --no-run
	tests/scripts/image/build.sh $(HSM_CACHE)/hsm-operator.tar
	$(CLUSTER) $(HSM_CACHE)/hsm-operator.tar cargo test --frozen --workspace --test cluster -- --test-threads=1 \
		$(or $(ONLY),--exact release::a_secret_on_a_token_becomes_a_secret)

bench-cluster: ## Time a token's move between those nodes, against a bare pod's start; needs root
	@$(SETUP) cluster
	$(BENCH) --no-run
	cargo test --locked --workspace --test bench-cluster --no-run
	$(CLUSTER) $(BINARIES)/release/hsm-operator cargo test --frozen --workspace --test bench-cluster -- --nocapture

cluster: build ## Open a shell beside that cluster, which lasts until the shell ends; needs root
	@$(SETUP) cluster
	$(CLUSTER) $(BINARIES)/debug/hsm-operator bash

bench: ## Measure the release build against Vault and a bare client. ONLY="vault import cold sealed steady memory token capacity tpm" picks parts; ONLY=abuse needs root
	@$(SETUP) control-plane token modules tpm helm peers
	$(BENCH) -- $(ONLY)

lint: ## Run the formatters' checks and the linters
	@$(SETUP) lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	@# Beside --all-targets, cargo would pass over these.
	cargo clippy --locked --workspace --test cluster --test bench --test bench-cluster --test soak --test upgrade -- -D warnings
	cargo clippy --locked --workspace --no-default-features --bin kubectl-hsm -- -D warnings
	helm lint --strict charts/hsm-secrets-operator --set image.repository=localhost/hsm-operator
	cd actors/manager/src/tree/api/console && npm ci --silent --no-audit --no-fund && npm run --silent lint
	shellcheck src/plugin/commands/completion/*.bash
	actionlint
	tests/scripts/image/context.sh
	patch -p1 --dry-run --quiet <tests/soak/broken.patch
	shellcheck -x .ci/run $$(find tests -name '*.sh' -not -path '*/node_modules/*')

image: ## Build and push IMAGE for PLATFORMS, with docker buildx or buildah
	$(if $(IMAGE),,$(error name the image: make image IMAGE=registry.example.com/hsm-secrets-operator:v1.0.0))
ifeq ($(BUILDER),docker)
	docker buildx build $(BUILD_FLAGS) --platform $(PLATFORMS) --target $(TARGET) --tag $(IMAGE) --push .
else
	@$(BUILDER) manifest rm $(IMAGE) >/dev/null 2>&1 || true
	$(BUILDER) build $(BUILD_FLAGS) --build-arg BUILDPLATFORM=$(BUILDPLATFORM) --platform $(PLATFORMS) \
		--target $(TARGET) --manifest $(IMAGE) .
	$(BUILDER) manifest push --all $(IMAGE) docker://$(IMAGE)
endif

plugin: ## Pack kubectl-hsm for this machine into dist/, with a krew manifest. URL= says where it will be published
	cargo build --locked --release --no-default-features --bin kubectl-hsm
	tests/scripts/package-plugin.sh $(BINARIES)/release/kubectl-hsm dist $(URL)

dist: ## Pack this machine's binaries and the chart into dist/, with checksums. URL= as for plugin
	@$(SETUP) helm
	cargo build --locked --release
	tests/scripts/dist.sh $(BINARIES)/release $(URL)

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help

CONTROLLER_GEN := bin/controller-gen
GOLANGCI_LINT := bin/golangci-lint

# What `make test` and `make bench` run. Narrow them, as in `make test PACKAGES=./pkg/timers`.
PACKAGES ?= ./...
BENCH ?= ./test/bench/...

DURATION ?= 2m
SEED ?= 1

.PHONY: help
help: ## Show this list.
	@awk -F':.*## ' '/^##@/ { printf "\n%s\n", substr($$0, 5) } /^[a-z-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

##@ Try it

.PHONY: demo
demo: build-demo ## Play five failures against real operator processes, and check each.
	@exec bin/demo --operator bin/manager

.PHONY: dev
dev: build-demo ## Run a local cluster and the operator until Ctrl-C.
	@exec bin/demo --operator bin/manager --dev

##@ Check it

# The suites mostly wait, so more of them run at once than a small machine has cores.
.PHONY: test
test: control-plane ## Run every test, on a real control plane and with the race detector.
	@echo "Running the tests (a first build takes a few minutes)"
	go test -race -p 4 -timeout 20m $(PACKAGES)

.PHONY: bench
bench: control-plane ## Measure each package beside its peer, and print the ratios.
	go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 30m $(BENCH)

.PHONY: chaos
chaos: build control-plane ## Run three replicas under faults for DURATION, as SEED decides.
	@go build -o bin/chaos ./test/chaos
	@exec bin/chaos --operator bin/manager --duration $(DURATION) --seed $(SEED)

.PHONY: lint
lint: $(GOLANGCI_LINT) ## Compile, vet and lint all code, tests too.
	go build ./...
	go vet ./...
	$(GOLANGCI_LINT) run

.PHONY: verify
verify: ## Check that generated files and go.mod are up to date.
	hack/verify-generated.sh
	go mod tidy -diff

##@ Build it

.PHONY: build
build: ## Build the reference operator as bin/manager.
	@echo "Building the operator (a first build takes a few minutes)"
	@go build -o bin/manager ./cmd

.PHONY: install-plugin
install-plugin: ## Install the kubebuilder plugin tenure/v1-alpha, under EXTERNAL_PLUGINS_PATH if that is set.
	@config="$$HOME/.config"; [[ "$$(uname)" != Darwin ]] || config="$$HOME/Library/Application Support"; \
	plugin="$${EXTERNAL_PLUGINS_PATH:-$${XDG_CONFIG_HOME:-$$config}/kubebuilder/plugins}/tenure/v1-alpha/tenure"; \
	go build -o "$$plugin" ./cmd/kubebuilder-tenure; echo "Installed $$plugin"

.PHONY: generate
generate: $(CONTROLLER_GEN) ## Generate the DeepCopy methods.
	$(CONTROLLER_GEN) object paths=./api/... paths=./internal/testapi

.PHONY: manifests
manifests: $(CONTROLLER_GEN) ## Generate the CRD and the operator's role.
	$(CONTROLLER_GEN) crd paths=./api/... output:crd:artifacts:config=config/crd/bases
	$(CONTROLLER_GEN) rbac:roleName=manager-role paths=./controllers

.PHONY: control-plane
control-plane: ## Install etcd, kube-apiserver, kube-controller-manager and kubectl.
	@echo "Checking the control plane"
	@go run ./hack/assets

.PHONY: build-demo
build-demo: build control-plane
	@go build -o bin/demo ./cmd/demo

$(CONTROLLER_GEN): hack/tools/go.mod
	go build -C hack/tools -o "$(CURDIR)/$@" sigs.k8s.io/controller-tools/cmd/controller-gen

$(GOLANGCI_LINT): hack/tools/go.mod
	go build -C hack/tools -o "$(CURDIR)/$@" github.com/golangci/golangci-lint/v2/cmd/golangci-lint

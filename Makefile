SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help

CONTROLLER_GEN := bin/controller-gen
GINKGO := bin/ginkgo
GOLANGCI_LINT := bin/golangci-lint
GO_APIDIFF := bin/go-apidiff

# What `make test` and `make bench` run. Narrow them, as in `make test PACKAGES=./pkg/timers`.
PACKAGES ?= ./...
BENCH ?= ./test/bench/...
# How many times `make bench-short` measures each figure.
COUNT ?= 1

# go.mod has the oldest supported versions, and this file the newest. `make test-newest` runs LIBRARY with it.
NEWEST := hack/newest.mod
LIBRARY ?= ./pkg/... ./internal/... ./test/pairs ./test/parity

# The commits that count as released, oldest first.
RELEASES := 916df77 b36e296

REPLICAS ?= 1

DURATION ?= 2m
SEED ?= 1
POPULATION ?= 300
WATCH ?= per-namespace
# Empty for one active replica, or namespace, object or follow.
SHARDS ?=

IMG ?= tenure:dev
BUSYBOX ?= busybox
CONTAINER_TOOL ?= docker
KUBECTL ?= kubectl

# The paths of programs that are installed on first use unless these are set.
PROMTOOL ?= $$(go run ./hack/assets promtool)
VAULT ?= $$(go run ./hack/assets vault)

.PHONY: help
help: ## Show this list.
	@awk -F':.*## ' '/^##@/ { printf "\n%s\n", substr($$0, 5) } /^[a-z-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

##@ Try it

.PHONY: demo
demo: build-demo ## Play eight scenes against real operator processes, and check each.
	@exec bin/demo --operator bin/manager

.PHONY: dev
dev: build-demo ## Run a local cluster and REPLICAS of the operator until Ctrl-C.
	@exec bin/demo --operator bin/manager --dev --replicas $(REPLICAS)

##@ Check it

.PHONY: test
test: control-plane $(GINKGO) ## Run the quick tests, on a real control plane and with the race detector.
	@hack/test.sh $(GINKGO) --race $(PACKAGES)

.PHONY: test-all
test-all: ## Also run the slow specs, the end-to-end suites, the demo, the plugin's generated projects and the long simulations.
	@ALL=1 $(MAKE) --no-print-directory test

# The race detector would need every dependency compiled once more. `list -export` compiles and does not link.
.PHONY: test-newest
test-newest: control-plane $(GINKGO) ## Compile everything with the newest supported controller-runtime, and test the library with it.
	go list -modfile=$(NEWEST) -export -test ./... >/dev/null
	hack/test.sh $(GINKGO) "--modfile=$(CURDIR)/$(NEWEST)" $(LIBRARY)

.PHONY: test-oldest-server
test-oldest-server: control-plane $(GINKGO) ## Test how nsselector lists and watches on a server that emulates Kubernetes 1.31 with an old etcd.
	TENURE_TEST_EMULATED_VERSION=1.31 $(GINKGO) --race --ldflags=-w --vet=off --procs=8 --succinct --label-filter='!slow && !new-server' \
	  --focus-file='(differential|dormant|faults|floor|freshness|shared|succession)_test' ./pkg/nsselector -- -test.run=TestNSSelector

.PHONY: test-vault
test-vault: ## Test tokensource against a real Vault, which it installs.
	vault="$(VAULT)"; TENURE_TEST_VAULT="$$vault" go test -race -ldflags=-w -count 1 -v -run '^TestVault$$' ./pkg/tokensource

.PHONY: test-upgrade
test-upgrade: control-plane ## Roll from the reference operator of each commit in RELEASES, or of BASE, and back.
	for release in $(or $(BASE),$(RELEASES)); do \
	  hack/build-released.sh "$$release" bin/released-manager; \
	  TENURE_TEST_RELEASED_OPERATOR="$(CURDIR)/bin/released-manager" go test -race -ldflags=-w -count 1 ./test/e2e -ginkgo.label-filter upgrade; \
	done

.PHONY: test-pods
test-pods: ## Roll, scale and kill the image IMG in real Pods of kubectl's current cluster. It asks first.
	@go run ./test/pods --image "$(IMG)" --busybox "$(BUSYBOX)" --kubectl "$(KUBECTL)"

.PHONY: bench
bench: control-plane ## Measure each package beside its peer, and print the ratios.
	go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 60m $(BENCH)

.PHONY: bench-short
bench-short: control-plane ## Measure only the README's figures, COUNT times.
	go test -p 1 -run '^$$' -bench '^Benchmark(HandOver|RestartInPlace|ShardCapacity|Rotation|ConcurrentWaits)$$|^BenchmarkTick$$/^10000$$|^BenchmarkStart$$/^NoLatency$$' -benchtime 1x -count $(COUNT) -timeout 60m $(BENCH)

.PHONY: chaos
chaos: build control-plane ## Run two operators and POPULATION objects under faults for DURATION, as SEED decides.
	@go build -o bin/chaos ./test/chaos
	@go build -o bin/naive ./test/naive/cmd
	@exec bin/chaos --operator bin/manager --naive bin/naive --duration $(DURATION) --seed $(SEED) --population $(POPULATION) --watch $(WATCH) --shards "$(SHARDS)"

.PHONY: lint
lint: $(GOLANGCI_LINT) ## Compile, vet and lint all code, tests too.
	go build ./...
	go vet ./...
	$(GOLANGCI_LINT) run

.PHONY: verify
verify: ## Check that generated files, go.mod and hack/newest.mod are up to date.
	hack/verify-generated.sh
	go mod tidy -diff

.PHONY: verify-apidiff
verify-apidiff: $(GO_APIDIFF) ## Check that CHANGELOG.md names each break of the Go API since the last release, or since BASE.
	@hack/verify-apidiff.sh $(GO_APIDIFF) "$(or $(BASE),$(lastword $(RELEASES)))"

.PHONY: verify-install
verify-install: ## Check that HEAD installs by the README's steps, outside the checkout.
	hack/verify-install.sh

.PHONY: verify-alerts
verify-alerts: ## Check and unit-test the Prometheus alerts. It installs promtool.
	@mkdir -p bin
	@sed '1,/^spec:/d' config/prometheus/alerts/rules.yaml > bin/alerts.yaml
	promtool="$(PROMTOOL)"; "$$promtool" check rules bin/alerts.yaml; "$$promtool" test rules test/deploy/testdata/alerts_test.yaml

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

.PHONY: build-kubectl
build-kubectl: ## Build the kubectl plugin as bin/kubectl-tenure.
	go build -o bin/kubectl-tenure ./cmd/kubectl-tenure

.PHONY: docker-build
docker-build: ## Build the reference operator's image as IMG.
	$(CONTAINER_TOOL) build --tag "$(IMG)" .

.PHONY: generate
generate: $(CONTROLLER_GEN) ## Generate the DeepCopy methods.
	$(CONTROLLER_GEN) object paths=./api/... paths=./internal/testing/testapi

.PHONY: manifests
manifests: $(CONTROLLER_GEN) ## Generate the CRD and the operator's role.
	$(CONTROLLER_GEN) crd paths=./api/... output:crd:artifacts:config=config/crd/bases
	$(CONTROLLER_GEN) rbac:roleName=manager-role paths=./controllers

.PHONY: newest
newest: ## Generate hack/newest.mod from go.mod.
	hack/update-newest.sh

.PHONY: control-plane
control-plane: ## Install etcd, kube-apiserver, kube-controller-manager and kubectl.
	@echo "Checking the control plane"
	@go run ./hack/assets

.PHONY: build-demo
build-demo: build control-plane
	@go build -o bin/demo ./cmd/demo

##@ Deploy it, to kubectl's current cluster

.PHONY: install
install: ## Install the Rotation CRD alone.
	$(KUBECTL) apply --server-side -k config/crd

.PHONY: uninstall
uninstall: no-rotations ## Remove the CRD.
	$(KUBECTL) delete --ignore-not-found -k config/crd

.PHONY: deploy
deploy: ## Install the CRD and the reference operator, with the image IMG.
	$(KUBECTL) kustomize config/default | sed 's|image: controller:latest|image: $(IMG)|' | $(KUBECTL) apply --server-side -f -

.PHONY: undeploy
undeploy: no-rotations ## Remove all that deploy installs.
	$(KUBECTL) delete --ignore-not-found -k config/default

# Removing the CRD deletes every Rotation, and so Secrets; with the operator gone it would hang instead.
.PHONY: no-rotations
no-rotations:
	@crd=$$($(KUBECTL) get crd rotations.tenure.dev --ignore-not-found -o name); \
	left=$$([[ -z $$crd ]] || $(KUBECTL) get rotations.tenure.dev --all-namespaces -o name); \
	[[ -z $$left ]] || { echo "Rotations remain. Delete them while the operator runs; deletionPolicy: Retain keeps a Secret." >&2; exit 1; }

$(CONTROLLER_GEN): hack/tools/go.mod
	go build -C hack/tools -o "$(CURDIR)/$@" sigs.k8s.io/controller-tools/cmd/controller-gen

# Its version must be that of the library in go.mod.
$(GINKGO): go.mod
	go build -o $@ github.com/onsi/ginkgo/v2/ginkgo

$(GOLANGCI_LINT): hack/tools/go.mod
	go build -C hack/tools -o "$(CURDIR)/$@" github.com/golangci/golangci-lint/v2/cmd/golangci-lint

$(GO_APIDIFF): hack/tools/go.mod
	go build -C hack/tools -o "$(CURDIR)/$@" github.com/joelanford/go-apidiff

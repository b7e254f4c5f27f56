CONTROLLER_GEN ?= controller-gen

manifests:
	$(CONTROLLER_GEN) rbac:roleName=manager-role crd paths="./..." output:crd:artifacts:config=charts/operator/crds

generate:
	$(CONTROLLER_GEN) object paths="./api/..."

test: manifests generate
	go test ./...

package scaffold

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenure-operator/tenure/internal/text"
)

const accountPath = rbacDir + "service_account.yaml"

// account is the operator's ServiceAccount, as a binding in home must name it. For one that the project
// creates, those are the names in its source, which kustomize then changes in both alike.
type account struct {
	// namespace is empty if the source gives none.
	name, namespace string
	// source is the file that names the account.
	source string
	home   *layer
}

// findAccount returns the operator's account, or else why that is not known.
func (m *manifests) findAccount() (found account, unknown string, err error) {
	switch {
	case m.err != nil:
		return account{}, "", m.err
	case m.root == "":
		return account{}, "config/ has no kustomization", nil
	case m.doubt != "":
		return account{}, m.doubt, nil
	}
	found, unknown = m.operatorsAccount()
	if unknown != "" {
		return account{}, unknown, nil
	}
	switch {
	case len(validation.IsDNS1123Subdomain(found.name)) > 0:
		return account{}, "", fmt.Errorf("the metadata.name in %s, %s, is not valid for a ServiceAccount; use lower-case letters, digits and dashes", found.source, text.Printable(found.name))
	case found.namespace != "" && len(validation.IsDNS1123Label(found.namespace)) > 0:
		return account{}, fmt.Sprintf("the namespace of %s, %s, is not a name", found.source, text.Printable(found.namespace)), nil
	}
	for _, l := range m.layers {
		if path.Dir(l.file)+"/" == rbacDir && l.transformer == found.home.transformer {
			found.home = l
		}
	}
	return found, "", nil
}

func (m *manifests) operatorsAccount() (_ account, unknown string) {
	accounts, workloads := m.ofKind("ServiceAccount"), m.operatorWorkloads()
	if len(workloads) == 0 {
		switch len(accounts) {
		case 0:
			return account{}, m.root + " has no Deployment, and names no ServiceAccount"
		case 1:
			return accounts[0].asAccount(), ""
		default:
			return account{}, m.root + " has several ServiceAccounts, and no Deployment to choose by"
		}
	}

	operator := workloads[0]
	name, namespace := operator.accountName(), operator.deployedNamespace()
	if slices.ContainsFunc(workloads, func(o object) bool { return o.accountName() != name || o.deployedNamespace() != namespace }) {
		return account{}, m.root + " has workloads with different ServiceAccounts"
	}
	accounts = slices.DeleteFunc(accounts, func(o object) bool { return o.Metadata.Name != name })
	if i := slices.IndexFunc(accounts, func(o object) bool { return o.deployedNamespace() == namespace }); i >= 0 {
		return accounts[i].asAccount(), ""
	}
	if len(accounts) > 0 {
		return account{}, fmt.Sprintf("%s and %s are not in one namespace", accounts[0].file, operator.file)
	}
	// Something else creates the account, so kustomize leaves references to it as they are.
	return account{name: name, namespace: namespace, source: operator.file, home: operator.layer}, ""
}

// operatorWorkloads leaves out other workloads, if the operator's is where kubebuilder puts it or has its label.
func (m *manifests) operatorWorkloads() []object {
	all := m.ofKind("Deployment", "StatefulSet", "DaemonSet")
	own := slices.DeleteFunc(slices.Clone(all), func(o object) bool {
		return !strings.HasPrefix(o.file, "config/manager/") && o.Metadata.Labels["control-plane"] != "controller-manager"
	})
	if len(own) > 0 {
		return own
	}
	return all
}

func (o object) asAccount() account {
	return account{name: o.Metadata.Name, namespace: o.Metadata.Namespace, source: o.file, home: o.layer}
}

// accountName returns the ServiceAccount that a workload's Pods run as.
func (o object) accountName() string {
	var spec struct {
		Template struct {
			Spec struct {
				Name       string `yaml:"serviceAccountName"`
				Deprecated string `yaml:"serviceAccount"`
			}
		}
	}
	_ = o.Spec.Decode(&spec) // the API server would refuse a workload of another shape
	return cmp.Or(spec.Template.Spec.Name, spec.Template.Spec.Deprecated, "default")
}

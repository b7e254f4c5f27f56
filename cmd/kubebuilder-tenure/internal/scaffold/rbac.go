package scaffold

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	rbacDir           = "config/rbac/"
	kustomizationPath = rbacDir + "kustomization.yaml"
)

// role is a file with a role and its binding. RBAC markers cannot replace it: a kubebuilder project
// binds either a ClusterRole or a Role, and each of these must be a particular one of the two.
type role struct {
	file, purpose string
	clusterWide   bool
}

var (
	peeringRole    = role{file: "tenure_peering_role.yaml", purpose: "Tenure's election."}
	namespacesRole = role{file: "tenure_namespaces_role.yaml", purpose: "Selecting namespaces by glob or label. Names alone do not need it.", clusterWide: true}

	// The first group is the line of the key, and the second the indentation of the list.
	resourceList = regexp.MustCompile(`(?m)^(resources:[ \t]*(?:#.*)?\n)(?:[ \t]*(?:#.*)?\n)*( *)- `)
)

func (w *workspace) addRole(r role, project Project) error {
	if w.exists(rbacDir + r.file) {
		return nil
	}
	account, err := w.serviceAccount()
	if err != nil {
		return err
	}
	if len(validation.IsValidLabelValue(project.Name)) > 0 {
		return fmt.Errorf("the projectName in PROJECT, %s, cannot be a label's value; use letters, digits and dashes", printable(project.Name))
	}
	text, err := render(r.file+".tmpl", map[string]string{"Project": yamlString(project.Name), "ServiceAccount": yamlString(account)})
	if err != nil {
		return err
	}
	w.changed[rbacDir+r.file] = text

	entry := "- " + r.file
	if r.clusterWide && project.Namespaced {
		// Whoever installs such a project may not have permission to create a ClusterRole.
		entry = "#" + entry
		w.note("The operator's RBAC stays namespaced, so --namespaces takes names. For globs and labels, uncomment %s in %s.", r.file, kustomizationPath)
	}
	kustomization, _ := w.read(kustomizationPath)
	switch match := resourceList.FindStringSubmatchIndex(kustomization); {
	case strings.Contains(kustomization, r.file):
	case match == nil:
		w.note("%s has no list of resources with one on each line. Add %s to your manifests, for: %s", kustomizationPath, r.file, r.purpose)
	default:
		at, indent := match[3], kustomization[match[4]:match[5]]
		w.changed[kustomizationPath] = kustomization[:at] + indent + "# " + r.purpose + "\n" + indent + entry + "\n" + kustomization[at:]
	}
	return nil
}

// serviceAccount returns the name of the project's ServiceAccount, or kubebuilder's default.
func (w *workspace) serviceAccount() (string, error) {
	const path = rbacDir + "service_account.yaml"
	const fallback = "controller-manager"
	text, exists := w.read(path)
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var object struct {
			Kind     string
			Metadata struct{ Name string }
		}
		switch err := documents.Decode(&object); {
		case errors.Is(err, io.EOF):
			if exists {
				w.note("%s names no ServiceAccount, so Tenure's roles are bound to %s. Check that in %stenure_*.yaml.", path, fallback, rbacDir)
			}
			return fallback, nil
		case err != nil:
			return "", fmt.Errorf("%s is not valid YAML for a ServiceAccount; fix it: %w", path, err)
		case object.Metadata.Name == "" || object.Kind != "" && object.Kind != "ServiceAccount":
		case len(validation.IsDNS1123Subdomain(object.Metadata.Name)) > 0:
			return "", fmt.Errorf("the metadata.name in %s, %s, is not valid; use lower-case letters, digits and dashes", path, printable(object.Metadata.Name))
		default:
			return object.Metadata.Name, nil
		}
	}
}

// yamlString quotes a name that YAML would read as a number or a boolean.
func yamlString(name string) string {
	text, _ := yaml.Marshal(name) // a string always encodes
	return strings.TrimSpace(string(text))
}

func firstGroup(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

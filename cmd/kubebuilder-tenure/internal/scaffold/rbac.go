package scaffold

import (
	"cmp"
	"fmt"
	"go/ast"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenure-operator/tenure/internal/text"
)

const (
	rbacDir           = "config/rbac/"
	kustomizationPath = rbacDir + "kustomization.yaml"
)

// role is a file with a role and its binding. RBAC markers cannot replace it: a kubebuilder project
// binds either a ClusterRole or a Role, and each of these must be a particular one of the two.
type role struct {
	name, file, purpose string
	clusterWide         bool
	rules               rules
}

var (
	peeringRole = role{
		name: "tenure-peering", file: "tenure_peering_role.yaml", purpose: "Tenure's election.",
		rules: rules{{"coordination.k8s.io", "leases", "get, list, watch, create, update, delete"}, eventsRule},
	}
	timersRole = role{
		name: "tenure-timers", file: "tenure_timers_role.yaml", purpose: "The checkpoints of Tenure's timers, and their answers to kubectl tenure.",
		rules: rules{{"coordination.k8s.io", "leases", "get, watch, create, update, delete"}},
	}
	recordRole = role{
		name: "tenure-namespace-record", file: "tenure_namespace_record_role.yaml", purpose: "Remembering namespaces with finalizers across restarts.",
		rules: rules{{"", "configmaps", "get, list, watch, create, update"}},
	}
	namespacesRole = role{
		name: "tenure-namespaces", file: "tenure_namespaces_role.yaml", purpose: "Selecting namespaces by glob or label. Names alone do not need it.",
		clusterWide: true, rules: rules{{"", "namespaces", "list, watch"}},
	}

	// The first group is the line of the key, and the second the indentation of the list.
	resourceList = regexp.MustCompile(`(?m)^(resources:[ \t]*(?:#.*)?\n)(?:[ \t]*(?:#.*)?\n)*( *)- `)
)

func (r role) grant() Grant {
	if r.clusterWide {
		return Grant{Purpose: r.purpose, Where: inClusterRole, Rules: r.rules.String()}
	}
	return Grant{Purpose: r.purpose, Where: inOwnRole, Rules: r.rules.String()}
}

// addRole writes the role if the project's kustomization shows whom to bind it to. Otherwise, and for a
// chart, the user is given its rules.
func (w *workspace) addRole(r role, project Project) error {
	w.grantInCharts(r.grant())
	if len(w.named(r.file)) > 0 {
		return nil
	}
	owner, unknown, err := w.manifests().findAccount()
	if err != nil {
		return err
	}
	unknown = cmp.Or(unknown, w.whyNotIn(owner, r))
	if unknown != "" {
		w.note("No role was written, because %s.", unknown)
		w.grant(r.grant())
		return nil
	}
	if len(validation.IsValidLabelValue(project.Name)) > 0 {
		return fmt.Errorf("the projectName in PROJECT, %s, cannot be a label's value; use letters, digits and dashes", text.Printable(project.Name))
	}
	w.changed[path.Join(path.Dir(owner.home.file), r.file)], err = r.manifest(owner, project)
	if err != nil {
		return err
	}
	w.note("Tenure's roles are bound to the ServiceAccount %s, as in %s.", owner.name, owner.source)
	if !r.clusterWide && w.setsLeaseNamespace() {
		w.note("The program sets LeaderElectionNamespace. If that is not the operator's own namespace, move the Role and the binding in %s there.", r.file)
	}
	w.list(r, owner.home.file, project)
	return nil
}

// whyNotIn says why the role cannot go beside the account, or returns "".
func (w *workspace) whyNotIn(owner account, r role) string {
	switch home := owner.home; {
	case home == nil:
		return ""
	case w.isIgnored(home.file) || w.isIgnored(path.Join(path.Dir(home.file), r.file)):
		return "git ignores " + path.Dir(home.file)
	case r.clusterWide && owner.namespace == "" && home.namespace == "":
		return "a ClusterRoleBinding needs the ServiceAccount's namespace, and neither " + owner.source + " nor a kustomization gives it"
	default:
		return ""
	}
}

func (r role) manifest(owner account, project Project) (string, error) {
	data := struct{ Purpose, Kind, Name, Project, Rules, Namespace, Account, AccountNamespace string }{
		Purpose: r.purpose, Kind: "ClusterRole", Name: r.name, Project: yamlString(project.Name), Rules: r.rules.String(), Account: yamlString(owner.name),
	}
	if !owner.home.renames {
		// Otherwise a second operator's binding would replace this one's.
		data.Name = cmp.Or(project.Name, owner.name) + "-" + r.name
	}
	if owner.namespace != "" {
		data.AccountNamespace = yamlString(owner.namespace)
	}
	if !r.clusterWide {
		data.Kind, data.Namespace = "Role", data.AccountNamespace
	}
	return render("role.yaml.tmpl", data)
}

// list adds the role's file to a kustomization's resources.
func (w *workspace) list(r role, kustomization string, project Project) {
	entry := "- " + r.file
	if r.clusterWide && w.isNamespaced(project) {
		// Whoever installs such a project may not have permission to create a ClusterRole.
		entry = "#" + entry
		w.note("The operator's RBAC stays namespaced, so --namespaces takes names. For globs and labels, uncomment %s in %s.", r.file, kustomization)
	}
	text, _ := w.read(kustomization)
	switch match := resourceList.FindStringSubmatchIndex(text); {
	case strings.Contains(text, r.file):
	case match == nil:
		w.note("%s has no list of resources with one on each line. Add %s to your manifests, for: %s", kustomization, r.file, r.purpose)
	default:
		at, indent := match[3], text[match[4]:match[5]]
		w.changed[kustomization] = text[:at] + indent + "# " + r.purpose + "\n" + indent + entry + "\n" + text[at:]
	}
}

func (w *workspace) setsLeaseNamespace() bool {
	return slices.ContainsFunc(w.sources(codeIn(path.Dir(w.mainFile()))), func(s *source) bool {
		return s.contains(func(node ast.Node) bool { return isIdent(node, "LeaderElectionNamespace") })
	})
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

package scaffold

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Grant is RBAC that the user must give to the operator's ServiceAccount.
type Grant struct {
	// Where says in which kind of role.
	Where, Purpose string
	// Rules are the YAML of a role's rules.
	Rules string
}

const (
	inOwnRole      = "In a Role in the namespace of the operator's Lease"
	inClusterRole  = "In a ClusterRole"
	inManagersRole = "In the role that covers the watched namespaces"
)

type rule struct{ group, resource, verbs string }

var eventsRule = rule{"events.k8s.io", "events", "create, patch"}

type rules []rule

func (r rules) String() string {
	var text strings.Builder
	for _, rule := range r {
		fmt.Fprintf(&text, "- apiGroups: [%s]\n  resources: [%s]\n  verbs: [%s]\n", yamlString(rule.group), yamlString(rule.resource), rule.verbs)
	}
	return text.String()
}

func (w *workspace) grant(g Grant) {
	if !slices.Contains(w.grants, g) {
		w.grants = append(w.grants, g)
	}
}

// grantInCharts leaves a chart's RBAC to the user, because only its values say who the operator is.
func (w *workspace) grantInCharts(g Grant) {
	for _, chart := range w.named("Chart.yaml") {
		w.note("The chart in %s was not changed. If it deploys the operator, add the rules below to it.", path.Dir(chart))
		w.grant(g)
	}
}

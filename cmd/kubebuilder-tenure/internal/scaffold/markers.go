package scaffold

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	rbacMarker      = regexp.MustCompile(`\+kubebuilder:rbac:.*`)
	markerNamespace = regexp.MustCompile(`\bnamespace=([^,\s]+)`)
)

// rbacMarkers returns those in the project's own code.
func (w *workspace) rbacMarkers() []string {
	var markers []string
	for _, s := range w.sources(ownCode) {
		markers = append(markers, rbacMarker.FindAllString(s.text, -1)...)
	}
	return markers
}

// isNamespaced reports whether the operator has only Roles. An older PROJECT does not record that.
func (w *workspace) isNamespaced(project Project) bool {
	markers := w.rbacMarkers()
	return project.Namespaced || len(markers) > 0 && !slices.ContainsFunc(markers, func(m string) bool { return !markerNamespace.MatchString(m) })
}

// markerScopes returns the namespace arguments of the timer's markers, so that its permissions go into
// the roles that cover its kind already. A ClusterRole's is "".
func (w *workspace) markerScopes(t *timer) []string {
	namespaced := w.isNamespaced(t.project)
	namesKind := regexp.MustCompile(`\bresources=([^,]*;)?"?` + regexp.QuoteMeta(t.Plural) + `"?[;,]`)
	markers := w.rbacMarkers()
	if slices.ContainsFunc(markers, namesKind.MatchString) || !namespaced {
		markers = slices.DeleteFunc(markers, func(m string) bool { return !namesKind.MatchString(m) })
	}
	var scopes []string
	for _, marker := range markers {
		if namespace := firstGroup(markerNamespace, marker); namespace != "" {
			scopes = append(scopes, "namespace="+namespace+",")
		} else if !namespaced {
			return []string{""}
		}
	}
	switch {
	case len(scopes) > 0:
		return slices.Compact(slices.Sorted(slices.Values(scopes)))
	case !namespaced:
		return []string{""}
	}
	var namespace string
	if owner, _, _ := w.manifests().findAccount(); owner.home != nil {
		namespace = cmp.Or(owner.home.namespace, owner.namespace)
	}
	// With no account there is no kustomization to deploy the Role, and its rules are printed.
	return []string{"namespace=" + cmp.Or(namespace, "system") + ","}
}

// deploysMarkers reports whether the role that controller-gen writes from the markers is deployed.
func (w *workspace) deploysMarkers() bool {
	m := w.manifests()
	return strings.Contains(w.makefile(), "rbac:roleName") && slices.Contains(m.files, path.Join(cmp.Or(w.generatedDir("rbac"), rbacDir), "role.yaml")) &&
		!slices.ContainsFunc(m.layers, func(l *layer) bool { return w.isIgnored(l.file) })
}

// grantTimer gives the user the timer's rules, wherever its markers do not take effect.
func (w *workspace) grantTimer(t *timer) {
	group := t.APIGroup
	if group == "core" {
		group = ""
	}
	needed := rules{{group, t.Plural, "get, list, watch"}}
	if t.PatchStatus {
		needed = append(needed, rule{group, t.Plural + "/status", "get, patch"})
	}
	g := Grant{Where: inManagersRole, Purpose: "The " + t.Kind + " timer.", Rules: append(needed, eventsRule).String()}
	if t.API != nil && !t.API.Namespaced {
		g.Where = inClusterRole
		if t.Scopes[0] != "" {
			w.note("%s is cluster-scoped, so the project's Role cannot cover it.", t.Kind)
			w.grant(g)
		}
	}
	w.grantInCharts(g)
	if !w.deploysMarkers() {
		w.note("No kustomization deploys a role that is generated from RBAC markers, so a timer's markers grant nothing.")
		w.grant(g)
	}
}

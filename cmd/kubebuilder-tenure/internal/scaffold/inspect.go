package scaffold

import (
	"cmp"
	"go/ast"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// This file reads from a project's files the facts that PROJECT does not record.

var (
	markerNamespace = regexp.MustCompile(`\+kubebuilder:rbac:\S*\bnamespace=([^,\s]+)`)
	consonantAndY   = regexp.MustCompile(`[^aeiou]y$`)
	sibilant        = regexp.MustCompile(`(s|x|z|ch|sh)$`)
)

// plural returns the kind's resource name. kubebuilder derives plurals from a dictionary and records
// only exceptions in PROJECT, so the name is read from the files that it and controller-gen wrote.
func (w *workspace) plural(t *timer) string {
	inCRD := regexp.MustCompile(`(?m)^    kind: ` + regexp.QuoteMeta(t.Kind) + `\n(?:    .*\n)*?    plural: (\S+)`)
	for name := range w.original {
		if strings.HasPrefix(name, "config/crd/bases/"+t.APIGroup+"_") {
			if text, _ := w.read(name); inCRD.MatchString(text) {
				return firstGroup(inCRD, text)
			}
		}
	}
	inComment := regexp.MustCompile(`// ` + regexp.QuoteMeta(t.Kind) + ` is the Schema for the (\S+) API`)
	inMarker := regexp.MustCompile(`\+kubebuilder:rbac:groups=` + regexp.QuoteMeta(t.APIGroup) + `,\S*resources=([a-z0-9]+)/finalizers`)
	controller, _ := w.read(t.file("_controller.go"))
	return cmp.Or(t.Plural, firstGroup(inComment, w.typeMarkers(t)), firstGroup(inMarker, controller), regularPlural(strings.ToLower(t.Kind)))
}

func regularPlural(word string) string {
	switch {
	case consonantAndY.MatchString(word):
		return strings.TrimSuffix(word, "y") + "ies"
	case sibilant.MatchString(word):
		return word + "es"
	default:
		return word + "s"
	}
}

// typeMarkers returns the comments between the kind's type and the declaration before it.
func (w *workspace) typeMarkers(t *timer) string {
	for _, s := range w.sources(codeIn(strings.TrimPrefix(t.Path, t.project.Repo+"/"))) {
		from := s.file.Name.End()
		for _, decl := range s.file.Decls {
			if types, ok := decl.(*ast.GenDecl); ok && slices.ContainsFunc(types.Specs, func(spec ast.Spec) bool {
				named, ok := spec.(*ast.TypeSpec)
				return ok && named.Name.Name == t.Kind
			}) {
				return s.text[s.offset(from):s.offset(decl.Pos())]
			}
			from = decl.End()
		}
	}
	return ""
}

func (w *workspace) hasStatus(t *timer) bool {
	return strings.Contains(w.typeMarkers(t), "+kubebuilder:subresource:status")
}

// markerScope returns the namespace argument for RBAC markers, so that a namespaced project's
// permissions all go into the one Role that its RoleBinding names.
func (w *workspace) markerScope(t *timer) string {
	if !t.project.Namespaced {
		return ""
	}
	for _, s := range w.sources(func(name string) bool { return strings.HasPrefix(name, "internal/controller/") }) {
		if namespace := firstGroup(markerNamespace, s.text); namespace != "" {
			return "namespace=" + namespace + ","
		}
	}
	return "namespace=" + t.project.Name + "-system,"
}

// restConfig returns the name of a package-level *rest.Config, or "".
func (s *source) restConfig() string {
	declared := s.declared()
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if pointer, ok := declared[name].(*ast.StarExpr); ok && s.is(pointer.X, "k8s.io/client-go/rest", "Config") {
			return name
		}
	}
	return ""
}

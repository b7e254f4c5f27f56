package scaffold

import (
	"cmp"
	"go/ast"
	"regexp"
	"slices"
	"strings"
)

// This file reads from a project's files the facts about a kind that PROJECT does not record.

var (
	resourcePath  = regexp.MustCompile(`\+kubebuilder:resource:\S*\bpath="?([a-z0-9-]+)`)
	consonantAndY = regexp.MustCompile(`[^aeiou]y$`)
	sibilant      = regexp.MustCompile(`(s|x|z|ch|sh)$`)
)

// plural returns the kind's resource name. kubebuilder derives plurals from a dictionary and records
// only exceptions in PROJECT, so the name is read from the files that it and controller-gen wrote.
func (w *workspace) plural(t *timer) string {
	if t.crd != nil && t.crd.Names.Plural != "" {
		return t.crd.Names.Plural
	}
	inComment := regexp.MustCompile(`// ` + regexp.QuoteMeta(t.Kind) + ` is the Schema for the (\S+) API`)
	inMarker := regexp.MustCompile(`\+kubebuilder:rbac:groups=` + regexp.QuoteMeta(t.APIGroup) + `,\S*resources=([a-z0-9]+)/finalizers`)
	controller, _ := w.read(t.file("_controller.go"))
	markers := w.typeMarkers(t)
	if plural := cmp.Or(firstGroup(resourcePath, markers), t.Plural, firstGroup(inComment, markers), firstGroup(inMarker, controller)); plural != "" {
		return plural
	}
	if t.Core && t.Kind == "Endpoints" { // the only built-in kind with an irregular plural
		return "endpoints"
	}
	plural := regularPlural(strings.ToLower(t.Kind))
	if !t.Core {
		w.note("Nothing in the project gives the resource name of %s. Check with kubectl api-resources that it is %s, as in the timer's RBAC.", t.Kind, plural)
	}
	return plural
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

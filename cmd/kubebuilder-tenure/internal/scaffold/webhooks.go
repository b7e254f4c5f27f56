package scaffold

import (
	"go/ast"
	"slices"
	"strings"
)

// hasConversionWebhook reports whether PROJECT or the code shows one.
func (w *workspace) hasConversionWebhook(project Project) bool {
	return slices.ContainsFunc(project.Resources, func(r Resource) bool { return r.Webhooks.Conversion }) ||
		slices.ContainsFunc(w.sources(ownCode), func(s *source) bool { return s.contains(showsConversion) })
}

func showsConversion(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.FuncDecl:
		return node.Recv != nil && node.Name.Name == "Hub" && node.Type.Params.NumFields()+node.Type.Results.NumFields() == 0
	case *ast.CallExpr:
		method, ok := node.Fun.(*ast.SelectorExpr)
		if !ok || len(node.Args) == 0 {
			return false
		}
		route, _ := node.Args[0].(*ast.BasicLit)
		return method.Sel.Name == "WithConverter" || method.Sel.Name == "Register" && route != nil && route.Value == `"/convert"`
	default:
		return false
	}
}

// needsConversion reports whether these tests' API server would call a webhook to serve the timer's
// version. envtest sets one up if the suite's scheme has several versions of the kind.
func (w *workspace) needsConversion(t *timer, tests []*source) bool {
	hasOthers := slices.ContainsFunc(t.project.Resources, func(r Resource) bool {
		return r.Kind == t.Kind && r.qualifiedGroup() == t.APIGroup && r.Version != t.Version &&
			slices.ContainsFunc(tests, func(s *source) bool { return s.nameOf(r.Path) != "" })
	})
	return hasOthers && !strings.Contains(w.typeMarkers(t), "+kubebuilder:storageversion") && w.hasConversionWebhook(t.project)
}

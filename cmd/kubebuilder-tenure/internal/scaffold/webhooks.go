package scaffold

import (
	"go/ast"
	"slices"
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

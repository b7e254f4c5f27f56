package scaffold

import (
	"cmp"
	"go/ast"
	"go/token"
	"path"
	"slices"
	"strconv"
	"strings"
)

// names chooses identifiers for generated code that do not clash with those already in the package.
type names struct {
	main    *source
	taken   map[string]bool
	given   map[string]string // by import path, or by preferred name
	imports []string          // specs that main lacks
}

func newNames(main *source, siblings []*source) *names {
	n := &names{main: main, taken: map[string]bool{}, given: map[string]string{}}
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ImportSpec:
			return false
		case *ast.SelectorExpr:
			ast.Inspect(node.X, visit)
			return false
		case *ast.Ident:
			n.taken[node.Name] = true
		}
		return true
	}
	ast.Inspect(main.file, visit)
	for _, spec := range main.file.Imports {
		n.taken[localName(spec)] = true
	}
	for _, sibling := range siblings {
		for name := range sibling.declared() {
			n.taken[name] = true
		}
	}
	return n
}

// declared returns the file's package-level names, with the type of each variable that states one.
func (s *source) declared() map[string]ast.Expr {
	declared := map[string]ast.Expr{}
	for _, decl := range s.file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Recv == nil {
				declared[decl.Name.Name] = nil
			}
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					declared[spec.Name.Name] = nil
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						declared[name.Name] = spec.Type
					}
				}
			}
		}
	}
	return declared
}

func (n *names) unusedName(preferred string) string {
	name := preferred
	for i := 2; n.taken[name]; i++ {
		name = preferred + strconv.Itoa(i)
	}
	n.taken[name] = true
	return name
}

// Var returns the name of a new variable. The same preferred name always gives the same result.
func (n *names) Var(preferred string) string {
	if n.given[preferred] == "" {
		n.given[preferred] = n.unusedName(preferred)
	}
	return n.given[preferred]
}

// Import returns the name of a package, and imports it if need be.
func (n *names) Import(preferred, pkg string) string {
	spec := strconv.Quote(pkg)
	if name := cmp.Or(n.main.nameOf(pkg), n.given[spec]); name != "" {
		return name
	}
	name := n.unusedName(preferred)
	n.given[spec] = name
	if name != path.Base(pkg) {
		spec = name + " " + spec
	}
	n.imports = append(n.imports, spec)
	return name
}

// Tenure is Import for one of the library's packages.
func (n *names) Tenure(name string) string { return n.Import(name, library(name)) }

func library(name string) string { return Module + "/pkg/" + name }

// importSplices adds the imports that were asked for. main has at least one already. astutil would put
// them between kubebuilder's import of the auth plugins and the comment on it.
func (n *names) importSplices() []splice {
	var last *ast.GenDecl
	for _, decl := range n.main.file.Decls {
		if decl, ok := decl.(*ast.GenDecl); ok && decl.Tok == token.IMPORT {
			last = decl
		}
	}
	var splices []splice
	for _, spec := range slices.Sorted(slices.Values(n.imports)) {
		switch standard := !strings.Contains(spec, "/"); {
		case !last.Lparen.IsValid() || len(last.Specs) == 0:
			splices = append(splices, insert(n.main.after(last), "\nimport "+spec))
		case standard:
			splices = append(splices, insert(n.main.after(last.Specs[0]), "\n"+spec))
		default:
			splices = append(splices, insert(n.main.after(last.Specs[len(last.Specs)-1]), "\n"+spec))
		}
	}
	return splices
}

// withoutUnused returns the text without the import of pkg, if nothing refers to that any more.
func (s *source) withoutUnused(pkg string) string {
	name := s.nameOf(pkg)
	used := s.contains(func(node ast.Node) bool {
		selector, ok := node.(*ast.SelectorExpr)
		return ok && isIdent(selector.X, name)
	})
	for node := range ast.Preorder(s.file) {
		decl, ok := node.(*ast.GenDecl)
		if used || !ok || decl.Tok != token.IMPORT {
			continue
		}
		for _, spec := range decl.Specs {
			if localName(spec.(*ast.ImportSpec)) != name {
				continue
			}
			if decl.Lparen.IsValid() {
				node = spec
			}
			return s.spliced([]splice{replace(node, "")})
		}
	}
	return s.text
}

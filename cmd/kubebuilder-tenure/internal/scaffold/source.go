package scaffold

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strconv"
	"strings"
)

// source is a parsed Go file. It is changed by splicing its text at the positions of its syntax
// tree: printing a modified tree would move comments.
type source struct {
	name, text string
	fset       *token.FileSet
	file       *ast.File
}

func parse(name, text string) (*source, error) {
	s := &source{name: name, text: text, fset: token.NewFileSet()}
	var err error
	s.file, err = parser.ParseFile(s.fset, name, text, parser.ParseComments|parser.SkipObjectResolution)
	return s, err
}

func (s *source) offset(pos token.Pos) int { return s.fset.File(pos).Offset(pos) }

func (s *source) line(pos token.Pos) int { return s.fset.PositionFor(pos, false).Line }

func (s *source) textOf(node ast.Node) string {
	return s.text[s.offset(node.Pos()):s.offset(node.End())]
}

func importPath(spec *ast.ImportSpec) string {
	text, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
	return text
}

func localName(spec *ast.ImportSpec) string {
	switch {
	case spec.Name != nil:
		return spec.Name.Name
	case importPath(spec) == controllerRuntime:
		return "controllerruntime"
	default:
		return identifier(path.Base(importPath(spec)))
	}
}

// identifier makes a Go name of a group or a domain, as kubebuilder does.
var identifier = strings.NewReplacer("-", "", ".", "").Replace

// nameOf returns the name by which the file refers to a package, or "".
func (s *source) nameOf(pkg string) string {
	for _, spec := range s.file.Imports {
		if name := localName(spec); importPath(spec) == pkg && name != "_" && name != "." {
			return name
		}
	}
	return ""
}

// is reports whether node is one of these names of the package.
func (s *source) is(node ast.Node, pkg string, names ...string) bool {
	selector, ok := node.(*ast.SelectorExpr)
	return ok && slices.Contains(names, selector.Sel.Name) && isIdent(selector.X, s.nameOf(pkg))
}

func isIdent(node ast.Node, name string) bool {
	ident, ok := node.(*ast.Ident)
	return ok && ident.Name == name
}

func (s *source) contains(match func(ast.Node) bool) bool {
	for node := range ast.Preorder(s.file) {
		if match(node) {
			return true
		}
	}
	return false
}

// before returns the position in front of node and of the comment on the lines just above it.
func (s *source) before(node ast.Node) token.Pos {
	for _, group := range s.file.Comments {
		if group.End() > node.Pos() || s.line(group.End()) < s.line(node.Pos())-1 || isMarker(group.List[len(group.List)-1], "") {
			continue
		}
		start := s.offset(group.Pos())
		ahead, behind := s.text[strings.LastIndex(s.text[:start], "\n")+1:start], s.text[s.offset(group.End()):s.offset(node.Pos())]
		if strings.TrimSpace(ahead+behind) == "" {
			return group.Pos()
		}
	}
	return node.Pos()
}

// after returns the position behind node and the comment on its last line.
func (s *source) after(node ast.Node) token.Pos {
	for _, group := range s.file.Comments {
		if group.Pos() >= node.End() && s.line(group.Pos()) == s.line(node.End()) {
			return group.End()
		}
	}
	return node.End()
}

func isMarker(comment *ast.Comment, name string) bool {
	return strings.HasPrefix(strings.TrimLeft(comment.Text, "/ "), "+kubebuilder:scaffold:"+name)
}

// marker returns the position of one of kubebuilder's markers between from and to, or NoPos.
func (s *source) marker(name string, from, to token.Pos) token.Pos {
	for _, group := range s.file.Comments {
		for _, comment := range group.List {
			if from <= comment.Pos() && comment.End() <= to && isMarker(comment, name) {
				return comment.Pos()
			}
		}
	}
	return token.NoPos
}

// splice replaces the text between from and to.
type splice struct {
	from, to token.Pos
	text     string
}

func insert(at token.Pos, text string) splice { return splice{at, at, text} }

func replace(node ast.Node, text string) splice { return splice{node.Pos(), node.End(), text} }

// spliced returns the new text. Insertions at one position keep their order.
func (s *source) spliced(splices []splice) string {
	slices.SortStableFunc(splices, func(a, b splice) int { return cmp.Compare(a.from, b.from) })
	var out strings.Builder
	done := 0
	for _, change := range splices {
		out.WriteString(s.text[done:s.offset(change.from)])
		out.WriteString(change.text)
		done = s.offset(change.to)
	}
	return out.String() + s.text[done:]
}

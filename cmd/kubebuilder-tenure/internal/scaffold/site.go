package scaffold

import (
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"slices"
)

const (
	controllerRuntime = "sigs.k8s.io/controller-runtime"
	managerPackage    = controllerRuntime + "/pkg/manager"
)

// managerSite is where main.go creates its manager. These statements must be in one function's body,
// in this order:
//
//	flag.Parse() // or pflag's
//	mgr, err := ctrl.NewManager(config, options)
//	if err != nil { ... }
type managerSite struct {
	body    *ast.BlockStmt
	parse   ast.Stmt
	create  *ast.AssignStmt
	call    *ast.CallExpr
	check   *ast.IfStmt
	manager string
	inMain  bool
}

func (s *source) makesManager(call *ast.CallExpr) bool {
	return s.is(call.Fun, controllerRuntime, "NewManager") || s.is(call.Fun, managerPackage, "New") || s.is(call.Fun, library("peering"), "NewManager")
}

func (s *source) findManagerSite() (managerSite, error) {
	var calls []*ast.CallExpr
	for node := range ast.Preorder(s.file) {
		if call, ok := node.(*ast.CallExpr); ok && s.makesManager(call) {
			calls = append(calls, call)
		}
	}
	if len(calls) != 1 {
		return managerSite{}, fmt.Errorf("it has %d calls of ctrl.NewManager, not one", len(calls))
	}
	call := calls[0]
	for _, decl := range s.file.Decls {
		function, ok := decl.(*ast.FuncDecl)
		if !ok || function.Body == nil {
			continue
		}
		for i, statement := range function.Body.List {
			create, ok := statement.(*ast.AssignStmt)
			if ok && create.Tok == token.DEFINE && len(create.Lhs) == 2 && create.Rhs[0] == call && len(call.Args) >= 2 {
				at := managerSite{body: function.Body, create: create, call: call, manager: s.textOf(create.Lhs[0])}
				at.inMain = function.Name.Name == "main" && function.Recv == nil
				return s.findSurroundingStatements(at, i)
			}
		}
	}
	return managerSite{}, fmt.Errorf("line %d is not a statement such as mgr, err := ctrl.NewManager(config, options), directly in a function", s.line(call.Pos()))
}

// findSurroundingStatements finds flag.Parse and the error check around at.create, which has this
// index in the body.
func (s *source) findSurroundingStatements(at managerSite, index int) (managerSite, error) {
	earlier, later := at.body.List[:index], at.body.List[index+1:]
	parse := slices.IndexFunc(earlier, func(statement ast.Stmt) bool { return s.flagParser(statement) != "" })
	if parse < 0 {
		return at, errors.New("the function that makes the manager does not call flag.Parse or pflag.Parse before that")
	}
	at.parse = earlier[parse]
	if len(later) > 0 {
		at.check, _ = later[0].(*ast.IfStmt)
	}
	if at.check == nil || s.textOf(at.check.Cond) != s.textOf(at.create.Lhs[1])+" != nil" {
		return at, fmt.Errorf("the manager of line %d is not followed by if err != nil", s.line(at.create.Pos()))
	}
	return at, nil
}

// endsWithStart reports whether the process is sure to do no work once the manager's Start has returned.
func (at managerSite) endsWithStart() bool {
	for node := range ast.Preorder(at.body) {
		if _, isDeferred := node.(*ast.DeferStmt); isDeferred {
			return false
		}
	}
	last := at.body.List[len(at.body.List)-1]
	if check, ok := last.(*ast.IfStmt); ok {
		if check.Else != nil || slices.ContainsFunc(check.Body.List, func(s ast.Stmt) bool { return !reportsOrExits(callIn(s)) }) {
			return false
		}
		last = check.Init
	}
	assign, ok := last.(*ast.AssignStmt)
	if !ok || !at.inMain {
		return false
	}
	call, ok := assign.Rhs[0].(*ast.CallExpr)
	if !ok {
		return false
	}
	method, ok := call.Fun.(*ast.SelectorExpr)
	return ok && isIdent(method.X, at.manager) && method.Sel.Name == "Start"
}

func reportsOrExits(call *ast.CallExpr) bool {
	if call == nil {
		return false
	}
	function, ok := call.Fun.(*ast.SelectorExpr)
	return isIdent(call.Fun, "panic") || ok && slices.Contains([]string{"Error", "Exit", "Fatal", "Fatalf"}, function.Sel.Name)
}

func callIn(statement ast.Stmt) *ast.CallExpr {
	if expression, ok := statement.(*ast.ExprStmt); ok {
		call, _ := expression.X.(*ast.CallExpr)
		return call
	}
	return nil
}

// logger returns the name of the logr.Logger that reports a failure to create the manager, or "".
func (s *source) logger(at managerSite) string {
	if len(at.check.Body.List) == 0 {
		return ""
	}
	call := callIn(at.check.Body.List[0])
	if call == nil || len(call.Args) < 2 || s.textOf(call.Args[0]) != s.textOf(at.create.Lhs[1]) {
		return ""
	}
	if method, ok := call.Fun.(*ast.SelectorExpr); ok && method.Sel.Name == "Error" {
		return s.textOf(method.X)
	}
	return ""
}

// builder inserts code where controllers are set up: at kubebuilder's marker, or else right after the
// manager.
func (s *source) builder(at managerSite, code string) splice {
	marker := s.marker("builder", at.check.End(), at.body.Rbrace)
	nested := slices.ContainsFunc(at.body.List, func(statement ast.Stmt) bool {
		return statement.Pos() < marker && marker < statement.End()
	})
	if marker.IsValid() && !nested {
		return insert(marker, code+"\n")
	}
	return insert(s.after(at.check), "\n\n"+code)
}

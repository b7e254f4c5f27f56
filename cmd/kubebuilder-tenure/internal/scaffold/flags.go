package scaffold

import (
	"fmt"
	"go/ast"
	"slices"
	"strings"
)

// This file is how main.go handles flags: with the standard library, or with pflag under any name.

const pflagPackage = "github.com/spf13/pflag"

// flagParser returns the package whose Parse the statement calls, or "".
func (s *source) flagParser(statement ast.Stmt) string {
	for _, pkg := range []string{"flag", pflagPackage} {
		if call := callIn(statement); call != nil && s.is(call.Fun, pkg, "Parse") {
			return pkg
		}
	}
	return ""
}

// BindFlags returns the statements that add the flags of an options variable to the program's.
func (s scope) BindFlags(options string) string {
	if !s.usesPflag {
		return fmt.Sprintf("%s.BindFlags(%s.CommandLine)", options, s.Import("flag", "flag"))
	}
	// Passing on the standard CommandLine would also add the flags that other packages have put there.
	return fmt.Sprintf(`%[2]s := %[3]s.NewFlagSet("", %[3]s.ExitOnError)
		%[1]s.BindFlags(%[2]s)
		%[4]s.CommandLine.AddGoFlagSet(%[2]s)`,
		options, s.Var(strings.TrimSuffix(options, "Options")+"Flags"), s.Import("goflag", "flag"), s.Import("pflag", pflagPackage))
}

// definedFlag returns the first of these flags that the file defines itself, or "".
func (s *source) definedFlag(flags []string) string {
	isFlagSet := func(node ast.Node) bool {
		return slices.ContainsFunc([]string{"flag", pflagPackage}, func(pkg string) bool {
			return isIdent(node, s.nameOf(pkg)) || s.is(node, pkg, "CommandLine")
		})
	}
	for node := range ast.Preorder(s.file) {
		call, ok := node.(*ast.CallExpr)
		if !ok || len(call.Args) < 3 {
			continue
		}
		function, ok := call.Fun.(*ast.SelectorExpr)
		if !ok || !isFlagSet(function.X) {
			continue
		}
		name := call.Args[0] // as in flag.String, or else second, as in flag.StringVar
		if _, literal := name.(*ast.BasicLit); !literal {
			name = call.Args[1]
		}
		for _, flag := range flags {
			if s.textOf(name) == `"`+flag+`"` {
				return flag
			}
		}
	}
	return ""
}

package scaffold

import (
	"go/ast"
	"path"
	"regexp"
	"slices"
	"strings"
)

// This file finds where a project keeps things. PROJECT's layout is no guide, since files get moved.

// mainPath is where kubebuilder puts the program today.
const mainPath = "cmd/main.go"

// mainFile returns the file that should create the manager. It may not exist.
func (w *workspace) mainFile() string {
	if w.exists(mainPath) {
		return mainPath
	}
	programs := slices.DeleteFunc(w.sources(ownCode), func(s *source) bool {
		return s.file.Name.Name != "main" || !s.contains(func(node ast.Node) bool {
			call, ok := node.(*ast.CallExpr)
			return ok && s.makesManager(call)
		})
	})
	switch {
	case len(programs) == 1:
		return programs[0].name
	case w.exists("main.go"):
		return "main.go"
	default:
		return mainPath
	}
}

// controllerDir returns the folder of the kind's reconciler, or else where kubebuilder would put one.
// A project's Dockerfile and generators may cover no other.
func (w *workspace) controllerDir(project Project, kind Resource) string {
	sources := w.sources(ownCode)
	for _, s := range sources {
		if _, declared := s.declared()[kind.Kind+"Reconciler"]; declared && s.nameOf(kind.Path) != "" && s.file.Name.Name != "main" && path.Dir(s.name) != "." {
			return path.Dir(s.name)
		}
	}
	roots := []string{"internal/controller", "controllers", "internal/controllers", "pkg/controller", "pkg/controllers"}
	root := max(0, slices.IndexFunc(roots, func(root string) bool {
		return slices.ContainsFunc(sources, func(s *source) bool { return strings.HasPrefix(s.name, root+"/") })
	}))
	if project.MultiGroup {
		return path.Join(roots[root], kind.Group)
	}
	return roots[root]
}

var makeComment = regexp.MustCompile(`#.*`)

// makefile returns the Makefile without its comments.
func (w *workspace) makefile() string {
	text, _ := w.read("Makefile")
	return makeComment.ReplaceAllString(text, "")
}

// generatedDir returns the folder that the Makefile gives to one of controller-gen's generators, or "".
// If it has a variable, it is the name of no folder.
func (w *workspace) generatedDir(generator string) string {
	dir := firstGroup(regexp.MustCompile(`output:`+generator+`:(?:artifacts:config|dir)=["']?([^\s"']+)`), w.makefile())
	if dir == "" {
		return ""
	}
	return path.Clean(dir)
}

// nextCommands returns what to run once the library is in go.mod.
func (w *workspace) nextCommands() []string {
	commands := []string{"go mod tidy"}
	if w.exists("vendor/modules.txt") {
		commands = append(commands, "go mod vendor")
	}
	hasTarget := func(name string) bool { return regexp.MustCompile(`(?m)^` + name + ` *:`).MatchString(w.makefile()) }
	switch {
	case hasTarget("manifests") && hasTarget("test"):
		commands = append(commands, "make manifests test")
	case hasTarget("manifests"):
		commands = append(commands, "make manifests", "go test ./...")
	case hasTarget("test"):
		commands = append(commands, "make test")
	default:
		commands = append(commands, "go test ./...")
	}
	// operator-sdk copies the roles into the bundle, from which OLM installs them.
	if hasTarget("bundle") {
		commands = append(commands, "make bundle")
	}
	return commands
}

package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/format"
	"path"
	"slices"
	"strconv"
	"strings"
)

// wire adds the parts to main.go.
func (w *workspace) wire(parts []part) error {
	main := w.mainFile()
	siblings := w.sources(codeIn(path.Dir(main)))
	parts = missing(parts, siblings)
	if len(parts) == 0 {
		return nil
	}
	text, reason := w.wired(main, parts, siblings)
	if reason != nil {
		// A project of another shape may have been wired by hand, anywhere.
		parts = missing(parts, w.sources(ownCode))
		if len(parts) == 0 {
			return nil
		}
		lines, err := instructions(parts, siblings)
		return cmp.Or[error](err, &UnrecognisedError{Lines: lines, file: main, reason: reason})
	}
	w.changed[main] = text
	for _, p := range parts {
		if p.note != "" {
			w.note("%s", p.note)
		}
		if p.withoutReadiness {
			w.note("No readiness check that waits for the cache was added: the cache needs the conversion webhook, which only a ready replica serves.")
		}
	}
	return nil
}

func (w *workspace) wired(name string, parts []part, siblings []*source) (string, error) {
	text, exists := w.read(name)
	if !exists {
		return "", errors.New("there is no such file")
	}
	for _, p := range parts {
		main, err := parseFormatted(name, text)
		if err != nil {
			return "", err
		}
		text, err = p.addTo(main, siblings)
		if err != nil {
			return "", err
		}
	}
	main, err := parseFormatted(name, text)
	if err != nil {
		return "", err
	}
	return main.text, nil
}

// parseFormatted formats first, so that each statement has lines of its own.
func parseFormatted(name, text string) (*source, error) {
	if _, err := parse(name, text); err != nil {
		return nil, err
	}
	formatted, err := format.Source([]byte(text))
	if err != nil {
		return nil, err
	}
	return parse(name, string(formatted))
}

// scope is what the templates of main.go may refer to.
type scope struct {
	*names
	Manager, Config, Options string
	Timer                    *timer
	Readiness, ReleasesLease bool
	logger                   string
	usesPflag                bool
}

// Log returns the program's logger.
func (s scope) Log() string {
	if s.logger != "" {
		return s.logger
	}
	return s.Import("ctrl", controllerRuntime) + ".Log"
}

// Fail returns the statements that end the program because of err.
func (s scope) Fail(texts ...string) string {
	args := []string{"err"}
	for _, text := range texts {
		args = append(args, strconv.Quote(text))
	}
	return fmt.Sprintf("%s.Error(%s)\n%s.Exit(1)", s.Log(), strings.Join(args, ", "), s.Import("os", "os"))
}

// code is a part's statements, by where they go.
type code struct{ flags, before, after, builder string }

func (p part) code(in scope) (code, error) {
	in.Timer, in.Readiness = p.timer, !p.withoutReadiness
	var c code
	var err error
	section := func(place string) string {
		if templates.Lookup(p.name+"/"+place) == nil {
			return ""
		}
		text, failure := render(p.name+"/"+place, in)
		err = errors.Join(err, failure)
		return strings.TrimSpace(text)
	}
	c.flags, c.before, c.after, c.builder = section("flags"), section("before"), section("after"), section("builder")
	return c, err
}

func (p part) checkClashes(sources []*source) error {
	for _, s := range sources {
		if flag := s.definedFlag(p.flags); flag != "" {
			return fmt.Errorf("%s defines the flag --%s, which Tenure binds too; rename or remove it", s.name, flag)
		}
		if p.name == namespacesPart.name && s.contains(func(node ast.Node) bool { return isIdent(node, "NewCache") }) {
			return fmt.Errorf("%s sets NewCache, which the selector's cache would replace", s.name)
		}
	}
	return nil
}

func decidesRelease(s *source) bool {
	return s.contains(func(node ast.Node) bool { return isIdent(node, "LeaderElectionReleaseOnCancel") })
}

func (p part) addTo(main *source, siblings []*source) (string, error) {
	at, err := main.findManagerSite()
	err = cmp.Or(err, p.checkClashes(siblings))
	if err != nil {
		return "", err
	}
	in := scope{names: newNames(main, siblings), Manager: at.manager, logger: main.logger(at), usesPflag: main.flagParser(at.parse) == pflagPackage}
	var splices []splice
	// variable returns the name of an argument of NewManager. If the argument is an expression, it is
	// first moved into a new variable.
	variable := func(argument ast.Expr, preferred string) string {
		if ident, ok := argument.(*ast.Ident); ok {
			return ident.Name
		}
		name := in.Var(preferred)
		splices = append(splices, insert(main.before(at.create), "\n"+name+" := "+main.textOf(argument)+"\n"), replace(argument, name))
		return name
	}
	switch p.name {
	case tokenPart.name:
		in.Config = variable(at.call.Args[0], "restConfig")
	case namespacesPart.name:
		in.Options = variable(at.call.Args[1], "mgrOptions")
	case peeringPart.name:
		in.ReleasesLease = at.endsWithStart() && !slices.ContainsFunc(siblings, decidesRelease)
		if in.ReleasesLease {
			in.Options = variable(at.call.Args[1], "mgrOptions")
		}
		splices = append(splices,
			replace(at.call.Fun, in.Tenure("peering")+".NewManager"),
			insert(at.call.Args[1].End(), ", "+in.Var("peeringOptions")))
	}

	c, err := p.code(in)
	if err != nil {
		return "", err
	}
	if c.flags != "" {
		splices = append(splices, insert(main.before(at.parse), c.flags+"\n"))
	}
	if c.before != "" {
		splices = append(splices, insert(main.before(at.create), "\n"+c.before+"\n\n"))
	}
	if c.after != "" {
		splices = append(splices, insert(main.after(at.check), "\n\n"+c.after))
	}
	if c.builder != "" {
		splices = append(splices, main.builder(at, c.builder))
	}
	main, err = parse(main.name, main.spliced(append(splices, in.importSplices()...)))
	if err != nil {
		return "", err
	}
	main, err = parse(main.name, main.withoutUnused(managerPackage))
	if err != nil {
		return "", err
	}
	return main.withoutUnused(controllerRuntime), nil
}

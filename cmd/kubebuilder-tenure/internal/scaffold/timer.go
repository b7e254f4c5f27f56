package scaffold

import (
	"cmp"
	"fmt"
	"go/format"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// timer is the template data for one kind's timer. Its files go where kubebuilder puts the kind's
// controller. It names packages as kubebuilder does, so that a later create api finds the imports that
// it expects.
type timer struct {
	Resource
	project Project
	dir     string

	Name, Type                         string
	Package, PackageAlias, PackagePath string
	APIAlias, APIGroup                 string
	// Root is the relative path from dir to the project's root, as arguments of filepath.Join.
	Root string

	// These come from the project's files.
	Header      string
	Scope       string // of RBAC markers
	PatchStatus bool
	RESTConfig  string // the suite's variable
	Sample      string // a file in config/samples
}

func newTimer(project Project, kind Resource) *timer {
	t := &timer{
		Resource: kind, project: project, dir: "internal/controller", Root: `"..", ".."`,
		Name: strings.ToLower(kind.Kind), Type: kind.Kind + "Timer", Package: "controller", PackageAlias: "controller",
		APIAlias: identifier(cmp.Or(kind.Group, kind.Domain) + kind.Version), APIGroup: kind.qualifiedGroup(),
	}
	if project.MultiGroup && kind.Group != "" {
		t.dir, t.Root, t.Name = t.dir+"/"+kind.Group, t.Root+`, ".."`, kind.Group+"-"+t.Name
		t.Package = identifier(kind.Group)
		t.PackageAlias = t.Package + "controller"
	}
	t.PackagePath = project.Repo + "/" + t.dir
	return t
}

func (t *timer) part() part {
	return part{name: "timer", pkg: t.PackagePath, symbols: []string{t.Type}, timer: t}
}

func (t *timer) file(suffix string) string { return path.Join(t.dir, strings.ToLower(t.Kind)+suffix) }

// addTimer writes the timer and its test. It never overwrites them, because the user edits them
// afterwards.
func (w *workspace) addTimer(t *timer) error {
	file := t.file("_timer.go")
	for _, s := range w.sources(codeIn(t.dir)) {
		t.Package = s.file.Name.Name
		if _, declared := s.declared()[t.Type]; !declared {
			continue
		}
		if s.nameOf(library("timers")) == "" || s.nameOf(t.Path) == "" {
			return fmt.Errorf("%s declares a %s that is not a timer for %s; rename it", s.name, t.Type, t.fullName())
		}
		return nil
	}
	if w.exists(file) {
		return fmt.Errorf("%s exists, but does not parse or does not declare %s; fix or rename it", file, t.Type)
	}

	const boilerplate = "hack/boilerplate.go.txt"
	header, _ := w.read(boilerplate)
	if err := w.checkIntact(boilerplate); err != nil {
		return err
	}
	t.Header = yearPlaceholder.ReplaceAllString(header, strconv.Itoa(time.Now().Year()))
	t.Plural, t.Scope = w.plural(t), w.markerScope(t)
	t.PatchStatus = t.API != nil && w.hasStatus(t)
	if err := w.generate(file, "timer.go.tmpl", t); err != nil {
		return err
	}
	w.note("Put the periodic work for each %s into Tick, in %s.", t.Kind, file)
	if t.project.Namespaced && t.API != nil && !t.API.Namespaced {
		w.note("%s is cluster-scoped, so the project's Role cannot cover it. Grant the rights of the markers in %s with a ClusterRole.", t.Kind, file)
	}
	return w.addSpec(t)
}

var yearPlaceholder = regexp.MustCompile(`\bYEAR\b`)

func (w *workspace) addSpec(t *timer) error {
	spec, suite := t.file("_timer_test.go"), path.Join(t.dir, "suite_test.go")
	switch {
	case w.exists(spec):
		return nil
	case t.API == nil:
		w.note("%s has no spec: the project does not define %s, so a valid one is not known.", t.Type, t.Kind)
		return nil
	}
	hasSuite := w.exists(suite)
	for _, s := range w.sources(testsIn(t.dir)) {
		hasSuite = hasSuite || strings.Contains(s.text, "RunSpecs(")
		if name := s.restConfig(); name != "" && s.file.Name.Name == t.Package && (t.RESTConfig == "" || s.name == suite) {
			t.RESTConfig = name
		}
	}
	switch {
	case !hasSuite:
		t.RESTConfig = "cfg"
		if err := w.generate(suite, "suite_test.go.tmpl", t); err != nil {
			return err
		}
	case t.RESTConfig == "":
		w.note("%s has no spec: the suite in %s has no package-level *rest.Config for it to use.", t.Type, t.dir)
		return nil
	}
	if sample := strings.TrimPrefix(t.Group+"_"+t.Version+"_"+strings.ToLower(t.Kind)+".yaml", "_"); w.exists("config/samples/" + sample) {
		t.Sample = sample
	}
	return w.generate(spec, "timer_test.go.tmpl", t)
}

func (w *workspace) generate(name, template string, t *timer) error {
	text, err := render(template, t)
	if err != nil {
		return err
	}
	formatted, err := format.Source([]byte(text))
	if err != nil {
		return fmt.Errorf("%s would not be valid Go; check hack/boilerplate.go.txt and the kind in PROJECT: %w", name, err)
	}
	w.changed[name] = string(formatted)
	return nil
}

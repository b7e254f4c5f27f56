package scaffold

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// timer is the template data for one kind's timer. Its files go beside the kind's
// controller. It names packages as kubebuilder does, so that a later create api finds the imports that
// it expects.
type timer struct {
	Resource
	project Project
	dir     string

	Name, Type                         string
	Package, PackageAlias, PackagePath string
	APIAlias, APIGroup                 string

	// These come from the project's files.
	crd         *crd // nil if there is none
	Header      string
	Scopes      []string // of RBAC markers
	PatchStatus bool
}

func (w *workspace) newTimer(project Project, kind Resource) *timer {
	t := &timer{
		Resource: kind, project: project, dir: w.controllerDir(project, kind), crd: w.findCRD(kind),
		Name: strings.ToLower(kind.Kind), Type: kind.Kind + "Timer",
		APIAlias: identifier(cmp.Or(kind.Group, kind.Domain) + kind.Version), APIGroup: kind.qualifiedGroup(),
	}
	t.Package, t.PackagePath = identifier(path.Base(t.dir)), path.Join(project.Repo, t.dir)
	t.PackageAlias = t.Package
	if project.MultiGroup && kind.Group != "" {
		t.Name, t.PackageAlias = kind.Group+"-"+t.Name, identifier(kind.Group)+"controller"
	}
	t.Plural = w.plural(t)
	t.Scopes, t.PatchStatus = w.markerScopes(t), t.API != nil && w.hasStatus(t)
	return t
}

func (t *timer) part() part {
	return part{name: "timer", pkg: t.PackagePath, symbols: []string{t.Type}, timer: t}
}

func (t *timer) file(suffix string) string { return path.Join(t.dir, strings.ToLower(t.Kind)+suffix) }

// addTimer writes the timer and its test. It never overwrites them, because the user edits them
// afterwards.
func (w *workspace) addTimer(t *timer) error {
	w.grantTimer(t)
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
	s, err := generate(file, "timer.go.tmpl", t)
	if err != nil {
		return err
	}
	if clash := s.clashWith(w.sources(codeIn(t.dir))); clash != "" {
		return fmt.Errorf("%s would not compile, because %s; rename that", file, clash)
	}
	w.changed[file] = s.text
	w.note("Put the periodic work for each %s into Tick, in %s.", t.Kind, file)
	return w.addTest(t)
}

var yearPlaceholder = regexp.MustCompile(`\bYEAR\b`)

func generate(name, template string, t *timer) (*source, error) {
	text, err := render(template, t)
	if err != nil {
		return nil, err
	}
	s, err := parseFormatted(name, text)
	if err != nil {
		return nil, fmt.Errorf("%s would not be valid Go; check hack/boilerplate.go.txt and the kind in PROJECT: %w", name, err)
	}
	return s, nil
}

// Package scaffold adds Tenure to a kubebuilder project. It maps the project's files to those that
// must change, and does no I/O.
package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Module is the path of the library.
const Module = "github.com/tenure-operator/tenure"

// Features are what to add.
type Features struct {
	Peering, Namespaces, TokenFile bool
	// Timers are kinds, in any letter case: Kind, Kind.group or Kind.version.group.
	Timers []string
}

// Result is what [Apply] would change.
type Result struct {
	// Files are the new and the changed files, by path.
	Files map[string]string
	// Notes are what the user must know or do about them.
	Notes []string
}

// UnrecognisedError says that cmd/main.go must be wired by hand.
type UnrecognisedError struct {
	// Lines are what to add, and where.
	Lines  string
	reason error
}

func (e *UnrecognisedError) Error() string {
	return fmt.Sprintf("%s is not recognised: %v", mainPath, e.reason)
}

// Apply adds the features that the project lacks. It does not modify files, and after an error
// there is nothing to write.
func Apply(project Project, files map[string]string, features Features) (Result, error) {
	if project.Repo == "" {
		return Result{}, errors.New("there is no PROJECT file with a repo; run this in the root of a kubebuilder project")
	}
	w := newWorkspace(files)
	failure := w.add(project, features)
	// A file that could not be read is the likely cause of any other failure.
	if err := cmp.Or(w.encodingErr, failure); err != nil {
		return Result{}, err
	}
	return w.result()
}

func (w *workspace) add(project Project, features Features) error {
	var parts []part
	if features.TokenFile {
		parts = append(parts, tokenPart)
	}
	if features.Namespaces {
		parts = append(parts, namespacesPart)
		if err := w.addRole(namespacesRole, project); err != nil {
			return err
		}
	}
	if features.Peering {
		parts = append(parts, peeringPart)
		if err := w.addRole(peeringRole, project); err != nil {
			return err
		}
	}
	var kinds []Resource
	for _, name := range features.Timers {
		kind, err := project.find(name)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(kinds, func(other Resource) bool { return other.fullName() == kind.fullName() }) {
			continue
		}
		kinds = append(kinds, kind)
		t := newTimer(project, kind)
		if err := w.addTimer(t); err != nil {
			return err
		}
		parts = append(parts, t.part())
	}
	return w.wire(parts)
}

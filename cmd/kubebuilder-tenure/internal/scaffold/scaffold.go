// Package scaffold adds Tenure to a kubebuilder project. It maps the project's files to those that
// must change, and does no I/O.
package scaffold

import (
	"cmp"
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
	// Grants are the permissions that are needed and that no file grants.
	Grants []Grant
	// Commands are what to run once the library is in go.mod.
	Commands []string
}

// UnrecognisedError says that the program must be wired by hand.
type UnrecognisedError struct {
	// Lines are what to add, and where.
	Lines  string
	file   string
	reason error
}

func (e *UnrecognisedError) Error() string {
	return fmt.Sprintf("%s is not recognised: %v", e.file, e.reason)
}

// Apply adds the features that the project lacks. It does not modify files, and after an error
// there is nothing to write. If project is empty, it is read from the file PROJECT.
func Apply(project Project, files map[string]string, features Features) (Result, error) {
	w := newWorkspace(files)
	failure := w.add(project, features)
	// A file that could not be read is the likely cause of any other failure.
	if err := cmp.Or(w.encodingErr, failure); err != nil {
		return Result{}, err
	}
	return w.result()
}

func (w *workspace) add(project Project, features Features) error {
	if project.Repo == "" {
		var err error
		project, err = w.readProject()
		if err != nil {
			return err
		}
	}
	converts := w.hasConversionWebhook(project)
	var parts []part
	if features.TokenFile {
		parts = append(parts, tokenPart)
	}
	if features.Namespaces {
		parts = append(parts, namespacesPart.beside(converts))
		if err := cmp.Or(w.addRole(recordRole, project), w.addRole(namespacesRole, project)); err != nil {
			return err
		}
	}
	if features.Peering {
		parts = append(parts, peeringPart.beside(converts))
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
		t := w.newTimer(project, kind)
		if err := w.addTimer(t); err != nil {
			return err
		}
		parts = append(parts, t.part())
	}
	// The election's role has the same rule.
	if len(kinds) > 0 && !features.Peering && len(w.named(peeringRole.file)) == 0 {
		if err := w.addRole(timersRole, project); err != nil {
			return err
		}
	}
	w.commands = w.nextCommands()
	return w.wire(parts)
}

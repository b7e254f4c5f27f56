package peering

import (
	"errors"
	"strings"
)

// TermEnd says what the end of a term does to the process.
//
// The zero value pauses, unless [Manager.Elected] has been called. Then a lost Lease stops the
// manager, and any other pause logs an error.
type TermEnd string

const (
	// TermEndExit stops the manager, as the built-in election does, and Start returns [ErrLeaseLost].
	// A [Manager] releases the lock last, after everything that it runs has stopped. This is right
	// for any operator.
	TermEndExit TermEnd = "exit"
	// TermEndPause keeps the process running as a standby. Check the operator against the list in
	// docs/peering.md first.
	TermEndPause TermEnd = "pause"
)

func (e TermEnd) isValid() bool { return e == "" || e == TermEndExit || e == TermEndPause }

type termEndFlag TermEnd

func (f *termEndFlag) String() string { return string(*f) }

func (f *termEndFlag) Set(text string) error {
	// An empty value, as from an unset variable in a manifest, must not undo the program's choice.
	switch value := TermEnd(strings.ToLower(strings.TrimSpace(text))); {
	case !value.isValid():
		return errors.New(`use "exit" or "pause"`)
	case value != "":
		*f = termEndFlag(value)
	}
	return nil
}

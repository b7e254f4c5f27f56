// Package usercode calls an adopter's functions without letting their panics escape.
package usercode

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/go-logr/logr"
)

// PanicError is a recovered panic.
type PanicError struct {
	// Value is what was passed to panic.
	Value any
	// Stack is for the log. It stays out of the message, which may end up in an Event or a status.
	Stack string
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// IsPanic reports whether err is, or wraps, a [PanicError].
func IsPanic(err error) bool {
	_, ok := errors.AsType[*PanicError](err)
	return ok
}

// WithStack returns the logger for a line about err. If that is a panic, the line has its stack.
func WithStack(log logr.Logger, err error) logr.Logger {
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		return log.WithValues("stack", panicked.Stack)
	}
	return log
}

// Recover turns a panic into a [PanicError] in *err. Use it as `defer usercode.Recover(&err)`.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: string(debug.Stack())}
	}
}

// Call returns fn's error, or its panic as a [PanicError].
func Call(fn func() error) (err error) {
	defer Recover(&err)
	return fn()
}

// Get is [Call] for a function that also returns a value.
func Get[T any](fn func() (T, error)) (value T, err error) {
	defer Recover(&err)
	return fn()
}

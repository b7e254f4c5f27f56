package await

import (
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

var (
	// ErrStopped is returned by a wait whose Waiter was closed or whose manager stopped.
	ErrStopped = errors.New("the waiter stopped")
	// ErrDeleted is returned by [Until] when its object is deleted, or replaced by another of the same
	// name.
	ErrDeleted = errors.New("the object was deleted")
	// ErrFailed is returned by a ready-made condition when its object has failed.
	ErrFailed = errors.New("the object failed")
	// ErrTooFew is returned by [AllDeleted] when fewer objects than expected match at its start.
	ErrTooFew = errors.New("too few objects match")

	// errMet is the result of a wait that succeeded. Callers see nil instead.
	errMet = errors.New("the goal was met")
)

// waitError is the error of a wait that began and did not succeed.
type waitError struct {
	subject  string
	cause    error
	lastSeen string
	// apiErr is the latest failure of a request, if that is not the cause. ongoing means that no
	// request has succeeded since.
	apiErr  error
	apiAge  time.Duration
	ongoing bool
}

func (e *waitError) Error() string {
	message := fmt.Sprintf("waiting for %s: %v; last seen: %s", e.subject, e.cause, e.lastSeen)
	if e.apiErr != nil {
		message += fmt.Sprintf("; last API error, %s ago: %v", e.apiAge.Round(time.Millisecond), e.apiErr)
	}
	return message
}

// Unwrap includes the last API error if requests were still failing when the wait ended. It leaves out
// network errors, because their timeouts could be mistaken for that of the caller's context.
func (e *waitError) Unwrap() []error {
	if status, ok := errors.AsType[*apierrors.StatusError](e.apiErr); ok && e.ongoing {
		return []error{e.cause, status}
	}
	return []error{e.cause}
}

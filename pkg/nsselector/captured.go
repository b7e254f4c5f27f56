package nsselector

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// capturedError is an error with all that the package asks of it worked out in advance. An error
// may come from an adopter's transport or transform, so its methods must not run under a lock.
// Every error that is stored under Selector.mu is, or wraps, one of these.
type capturedError struct {
	text                string
	reason              metav1.StatusReason
	forbidden, notFound bool
	cause               error
}

func (e *capturedError) Error() string { return e.text }
func (e *capturedError) Unwrap() error { return e.cause }

// capture must be called with no lock held. It returns nil for nil.
func capture(err error) error {
	if err == nil {
		return nil
	}
	return &capturedError{
		text: err.Error(), reason: apierrors.ReasonForError(err),
		forbidden: apierrors.IsForbidden(err), notFound: apierrors.IsNotFound(err), cause: err,
	}
}

// captured returns what was captured in err's chain, or the zero value. It stops short of the cause.
func captured(err error) capturedError {
	if found, ok := errors.AsType[*capturedError](err); ok {
		return *found
	}
	return capturedError{}
}

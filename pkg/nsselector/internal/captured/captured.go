package captured

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// capturedError is an error with all that is asked of it worked out in advance.
type capturedError struct {
	text                string
	reason              metav1.StatusReason
	forbidden, notFound bool
	cause               error
}

func (e *capturedError) Error() string { return e.text }
func (e *capturedError) Unwrap() error { return e.cause }

// From must be called with no lock held. It returns nil for nil.
func From(err error) error {
	if err == nil {
		return nil
	}
	return &capturedError{
		text: err.Error(), reason: apierrors.ReasonForError(err),
		forbidden: apierrors.IsForbidden(err), notFound: apierrors.IsNotFound(err), cause: err,
	}
}

// IsForbidden is apierrors.IsForbidden for an error that wraps a result of [From].
func IsForbidden(err error) bool { return find(err).forbidden }

// Reason is apierrors.ReasonForError for an error that wraps a result of [From].
func Reason(err error) metav1.StatusReason { return find(err).reason }

// NeverNotFound keeps the 404 of a kind that is not served from passing for that of an object.
func NeverNotFound(err error) error {
	if find(err).notFound {
		return errors.New(err.Error())
	}
	return err
}

// find returns what was captured in err's chain, or the zero value. It stops short of the cause.
func find(err error) capturedError {
	if found, ok := errors.AsType[*capturedError](err); ok {
		return *found
	}
	return capturedError{}
}

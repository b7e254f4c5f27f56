package writeback

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	// errGone means that the server has no object with this UID.
	errGone = errors.New("the object is gone")
	// ErrFinalizerRemoved describes [State.LostFinalizer].
	ErrFinalizerRemoved = errors.New("another writer removed it; give each timer and daemon a Finalizer that nothing else uses")

	errFinalizerIgnored = errors.New("the server accepted the change, but the object does not show it; " +
		"check for a dry-run client, and for a webhook or a cache transform that changes finalizers")
	errStatusIgnored = errors.New("the server accepted the change, but the object does not show it; " +
		"check that the CRD's schema has these fields, and for a webhook that changes them")
)

// droppedError reports changes that were given up. Unlike after any other error, nothing is left to retry.
type droppedError struct{ error }

func (e droppedError) Unwrap() error { return e.error }

// failureKind is what an error says about the write that got it.
type failureKind uint8

const (
	// unanswered: the server or the network failed, and the write may have landed.
	unanswered failureKind = iota
	// turnedAway: the server did not look at the content, for want of a permission or of capacity.
	turnedAway
	// outdated: the write may be based on an old state of the object.
	outdated
	// invalid: the content does not pass the kind's validation.
	invalid
	// denied: an admission policy or webhook refuses the content.
	denied
	// tooLarge: the content is more than the server takes or stores.
	tooLarge
)

func classify(err error) failureKind {
	status, ok := apiStatusOf(err)
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(status.Message, phrase) })
	}
	switch code := status.Code; {
	case !ok:
		return unanswered
	// The limits of etcd and of its gRPC client arrive as internal errors.
	case code == http.StatusRequestEntityTooLarge, code == http.StatusInternalServerError && says("request is too large", "larger than max"):
		return tooLarge
	case code >= http.StatusInternalServerError, code == http.StatusRequestTimeout:
		return unanswered
	case code == http.StatusTooManyRequests:
		return turnedAway
	// Admission chooses its own code, so only the message tells its 403 from a missing permission.
	case code == http.StatusBadRequest, says("denied request", "denied the request"):
		return denied
	// A failed test in a JSON patch has the same code as invalid content, but no cause.
	case code == http.StatusUnprocessableEntity && status.Details != nil && len(status.Details.Causes) > 0:
		return invalid
	case code == http.StatusUnprocessableEntity, code == http.StatusConflict, code == http.StatusNotFound:
		return outdated
	default:
		return turnedAway
	}
}

func apiStatusOf(err error) (metav1.Status, bool) {
	var failure apierrors.APIStatus
	if errors.As(err, &failure) {
		return failure.Status(), true
	}
	return metav1.Status{}, false
}

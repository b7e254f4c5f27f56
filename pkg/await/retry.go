package await

import (
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/backoff"
)

var (
	errSilent     = errors.New("the server sent nothing")
	errEndedEarly = errors.New("the server ended the watch early")
	errRetestDue  = errors.New("it is time to test an object again")
	errStale      = errors.New("the server's answer is older than the object passed in")
)

// failureKind is a class of failed request. Its value is the reason label of the reconnect metric.
type failureKind string

const (
	failureDisconnected failureKind = "disconnected"
	failureSilent       failureKind = "silent"
	failureExpired      failureKind = "expired" // the resource version cannot be used any more
	failureThrottled    failureKind = "throttled"
	failureServer       failureKind = "server_error"
	failureRefused      failureKind = "refused" // ends the wait if it lasts
	failureInvalid      failureKind = "invalid" // ends the wait at once
)

func classify(err error) failureKind {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case errors.Is(err, errSilent):
		return failureSilent
	case errors.Is(err, errStale), apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
		return failureExpired
	case meta.IsNoMatchError(err):
		return failureRefused
	case !answered:
		return failureDisconnected
	}
	switch status.ErrStatus.Code {
	case http.StatusGone:
		return failureExpired
	case http.StatusTooManyRequests:
		return failureThrottled
	case http.StatusUnauthorized, http.StatusForbidden:
		return failureRefused
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable,
		http.StatusRequestURITooLong, http.StatusUnprocessableEntity:
		return failureInvalid
	default:
		return failureServer
	}
}

// isTransient reports whether a wait retries f however long it lasts.
func (f failureKind) isTransient() bool { return f != failureRefused && f != failureInvalid }

// verbDenied reports whether another verb might be allowed where this one was not.
func verbDenied(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
}

// retryBackoff starts sooner than backoff.Standard, because a caller is waiting.
var retryBackoff = backoff.Exponential{Initial: backoff.Quick.Initial, Max: backoff.Standard.Max}

// retryPolicy decides when a wait tries again, and when it gives up.
type retryPolicy struct {
	refusalTimeout time.Duration
	failures       int // since the last progress
	// refusedFor is the sum of the pauses between consecutive refusals. Elapsed time would also include
	// a request that hung while the server was down, and so join two brief refusals into a long one.
	refusedFor time.Duration
}

// requestAccepted records that the server accepted a request. That alone is not progress: a list that
// succeeds before every failing watch must not reset the backoff.
func (p *retryPolicy) requestAccepted() { p.refusedFor = 0 }

func (p *retryPolicy) progressed() { p.failures = 0 }

// failed returns the pause before the next attempt, or false if there should be none.
func (p *retryPolicy) failed(err error) (pause time.Duration, retry bool) {
	p.failures++
	switch classify(err) {
	case failureInvalid:
		return 0, false
	case failureRefused:
		// Retry often, so that a new permission is noticed within RefusalTimeout.
		pause = min(backoff.Quick.Jittered(p.failures), p.refusalTimeout-p.refusedFor)
		p.refusedFor += pause
		return pause, pause > 0
	default:
		p.refusedFor = 0
		if errors.Is(err, errStale) {
			return backoff.Quick.Jittered(p.failures), true // so that staleLimit is not overshot by much
		}
		seconds, _ := apierrors.SuggestsClientDelay(err)
		// The backoff is added to Retry-After, so that waits that got the same value do not all retry
		// together.
		return time.Duration(max(seconds, 0))*time.Second + retryBackoff.Jittered(p.failures), true
	}
}

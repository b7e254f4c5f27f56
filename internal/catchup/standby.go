package catchup

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
)

// outageRetry is about as patient as a reflector.
var outageRetry = backoff.Exponential{Initial: time.Second, Max: time.Minute}

// standby lets a replica take over as soon after an outage as a new leader would. A reflector whose
// request has failed sleeps for up to a minute, and nothing can wake it. So outside a term the
// failed request is retried here instead, where a [Tracker.Wait] can cut the pause short.
type standby struct {
	mu       sync.Mutex
	termOver <-chan struct{}
	// woken closes to end the pauses that are under way.
	woken chan struct{}
}

// BeginTerm says that the replica works until over closes.
func (t *Tracker) BeginTerm(over <-chan struct{}) {
	t.standby.mu.Lock()
	defer t.standby.mu.Unlock()
	t.standby.termOver = over
}

func (s *standby) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.woken != nil {
		close(s.woken)
		s.woken = nil
	}
}

func (s *standby) state() (inTerm bool, woken <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.woken == nil {
		s.woken = make(chan struct{})
	}
	return s.termOver != nil && !channels.IsClosed(s.termOver), s.woken
}

// retryOnStandby makes a reflector's request. During a term, and until the informer has synced, the
// reflector gets its errors as usual.
func retryOnStandby[T any](ctx context.Context, i *informer, request func() (T, error)) (T, error) {
	for failures := 1; ; failures++ {
		inTerm, woken := i.tracker.standby.state()
		result, err := request()
		if err == nil || inTerm || ctx.Err() != nil || !isOutage(err) || !i.HasSynced() {
			return result, err
		}
		klog.FromContext(ctx).Error(err, "Failed to watch", "resource", informerView{i}.Scope().String())
		select {
		case <-time.After(outageRetry.Jittered(failures)):
		case <-woken:
		case <-ctx.Done():
			return result, err
		}
	}
}

// isOutage is false for the errors that make a reflector try another kind of request.
func isOutage(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return true
	}
	switch status.Status().Code {
	case http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable:
		return true
	case http.StatusGatewayTimeout:
		return !apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
	default:
		return false
	}
}

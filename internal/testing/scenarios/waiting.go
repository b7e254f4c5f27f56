package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

var watches = tenuretest.Match{Verbs: []string{"watch"}}

// waiting is a Waiter whose tokens last a second or two, behind a proxy.
type waiting struct {
	*scene
	waiter   *await.Waiter
	proxy    *tenuretest.Proxy
	rotation *v1alpha1.Rotation
	token    atomic.Pointer[tenuretest.Token]
}

func waitSurvives(ctx context.Context, s *scene) error {
	_, rotation, err := s.startRotating(ctx)
	if err != nil {
		return err
	}
	w := &waiting{scene: s, rotation: rotation}
	w.proxy, err = s.Cluster.NewProxy(s.User.Config())
	if err != nil {
		return err
	}
	defer w.proxy.Close()
	credentials, err := tokensource.New(tokensource.Func(func(context.Context) (tokensource.Token, error) {
		token := s.User.Token(time.Second)
		w.token.Store(&token)
		return tokensource.Token{Value: token.Value}, nil
	}), tokensource.Options{})
	if err != nil {
		return err
	}
	cfg, err := credentials.Config(w.proxy.Config())
	if err != nil {
		return err
	}
	w.waiter, err = await.NewForConfig(cfg, s.Client.Scheme())
	if err != nil {
		return err
	}
	defer w.waiter.Close()

	ctx, cancel := context.WithTimeout(ctx, 3*rig.Patience)
	defer cancel()
	return steps(
		func() error { return w.throughExpiredWatch(ctx) },
		func() error { return w.throughExpiredToken(ctx) },
		func() error { return w.untilClosed(ctx) },
	)
}

func (w *waiting) throughExpiredWatch(ctx context.Context) error {
	result, err := w.waitForSuspend(ctx, true)
	if err != nil {
		return err
	}
	var editErr error
	if err := errors.Join(w.proxy.ExpireWatches(ctx, watches, func() { editErr = w.setSuspend(ctx, true) }), editErr); err != nil {
		return err
	}
	if err := <-result; err != nil {
		return fmt.Errorf("the wait failed on a 410: %w", err)
	}
	if w.proxy.Answered(watches, http.StatusGone) == 0 {
		return errors.New("the API server sent no 410")
	}
	w.say("suspended it while a wait for that was cut off, and compacted etcd: a 410, and the wait succeeded")
	return nil
}

func (w *waiting) throughExpiredToken(ctx context.Context) error {
	result, err := w.waitForSuspend(ctx, false)
	if err != nil {
		return err
	}
	last := *w.token.Load()
	if !backoff.Sleep(ctx, time.Until(last.Expiry)) {
		return ctx.Err()
	}
	if err := w.expectRefused(ctx, last); err != nil {
		return err
	}
	// An open watch outlives its token, so the wait must be made to reconnect.
	if cut := w.proxy.Cut(tenuretest.Match{Verbs: watches.Verbs, Times: 1}); cut.Hits() == 0 {
		return errors.New("no watch was open to cut")
	}
	if err := w.setSuspend(ctx, false); err != nil {
		return err
	}
	if err := <-result; err != nil {
		return fmt.Errorf("the wait failed on an expired token: %w", err)
	}
	w.say("a second wait lost its watch after its token had expired: it logged in again and succeeded")
	return nil
}

func (w *waiting) untilClosed(ctx context.Context) error {
	result, err := w.waitForSuspend(ctx, true)
	if err != nil {
		return err
	}
	w.waiter.Close()
	if err := <-result; !errors.Is(err, await.ErrStopped) {
		return errors.Join(errors.New("closing the waiter did not end the wait with ErrStopped"), err)
	}
	w.say("closed the waiter under a third wait: it returned ErrStopped")
	return nil
}

// waitForSuspend starts a wait, and returns once its watch is open.
func (w *waiting) waitForSuspend(ctx context.Context, want bool) (<-chan error, error) {
	if err := rig.WaitFor(ctx, "the last watch to close", func() (bool, error) { return w.proxy.Open(watches) == 0, nil }); err != nil {
		return nil, err
	}
	opened := w.proxy.Answered(watches, http.StatusOK)
	rotation, result := w.rotation.DeepCopy(), make(chan error, 1)
	go func() {
		result <- await.Until(ctx, w.waiter, rotation, func(r *v1alpha1.Rotation) (bool, error) { return r.Spec.Suspend == want, nil })
	}()
	return result, rig.WaitFor(ctx, "the wait to watch", func() (bool, error) { return w.proxy.Answered(watches, http.StatusOK) > opened, nil })
}

func (w *waiting) setSuspend(ctx context.Context, suspend bool) error {
	before := w.rotation.DeepCopy()
	w.rotation.Spec.Suspend = suspend
	return w.Client.Patch(ctx, w.rotation, client.MergeFrom(before))
}

package await_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/peering"
)

const grace = 5 * time.Second

// slowToStop needs no election, and so holds up the stop of all leader work.
type slowToStop time.Duration

func (slowToStop) NeedLeaderElection() bool { return false }

func (s slowToStop) Start(ctx context.Context) error {
	<-ctx.Done()
	time.Sleep(time.Duration(s))
	return nil
}

// brokenCache fails a manager before it has started the Runnables that need no election.
type brokenCache struct{ cache.Cache }

func (b brokenCache) GetCache() cache.Cache     { return b.Cache }
func (brokenCache) Start(context.Context) error { return errors.New("broken") }

func newManager(s *scripted) (manager.Manager, *await.Waiter) {
	mgr := must(manager.New(s.config(), testkit.ManagerOptions(scheme)))
	return mgr, must(await.New(mgr))
}

// stopDuring starts mgr with run as leader work, stops it, and returns how long that took and what
// run returned.
func stopDuring(g Gomega, mgr manager.Manager, run func(ctx context.Context) error) (time.Duration, error) {
	var err error
	g.Expect(mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		err = run(ctx)
		return nil
	}))).To(Succeed())
	stopManager := testkit.Run(mgr)
	time.Sleep(time.Second)
	start := time.Now()
	g.Expect(stopManager()).To(Succeed())
	return time.Since(start), err
}

func TestTheManagersStop(t *testing.T) {
	wait := func(ctx context.Context, w *await.Waiter) error { return await.Until(ctx, w, someWidget(), isDone) }
	withGrace := func(run func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			work, cancel := term.WithGrace(ctx, grace)
			defer cancel(nil)
			return run(work)
		}
	}
	stopped := And(MatchError(await.ErrStopped), MatchError(term.ErrShuttingDown))

	inBubble(t, "ends waits without a grace at once, and refuses new ones", func(g Gomega, s *scripted) {
		mgr, waiter := newManager(s)
		outside := background(func() error { return wait(context.Background(), waiter) })
		took, err := stopDuring(g, mgr, func(ctx context.Context) error { return wait(context.WithoutCancel(ctx), waiter) })
		g.Expect(took).To(BeZero())
		g.Expect([]error{err, <-outside, wait(context.Background(), waiter)}).To(HaveEach(stopped))
	})

	for name, derive := range map[string]func(context.Context) context.Context{
		"leaves work its whole grace, however late that begins": func(ctx context.Context) context.Context { return ctx },
		"ends a wait that was detached from its work with it":   context.WithoutCancel,
	} {
		inBubble(t, name, func(g Gomega, s *scripted) {
			mgr, waiter := newManager(s)
			g.Expect(mgr.Add(slowToStop(2 * grace))).To(Succeed())
			took, err := stopDuring(g, mgr, withGrace(func(ctx context.Context) error { return wait(derive(ctx), waiter) }))
			g.Expect(took).To(Equal(3 * grace))
			g.Expect(err).To(stopped)
		})
	}

	inBubble(t, "lets a wait begin and succeed within the grace", func(g Gomega, s *scripted) {
		s.watch = inTurn(func(req *http.Request) reply { return streamFor(req, time.Second, "") }, doneEvent)
		mgr, waiter := newManager(s)
		took, err := stopDuring(g, mgr, withGrace(func(ctx context.Context) error {
			time.Sleep(2 * time.Second)
			g.Expect(waiter.Status().State).To(Equal(await.StateStopped))
			return wait(ctx, waiter)
		}))
		g.Expect(err).To(Succeed())
		g.Expect(took).To(BeNumerically("~", 2*time.Second, 100*time.Millisecond))
	})

	for name, timeout := range map[string]time.Duration{"a gated reconcile": 0, "a gated reconcile with a timeout": time.Hour} {
		inBubble(t, "leaves "+name+" its grace, and no more", func(g Gomega, s *scripted) {
			mgr, waiter := newManager(s)
			peer := must(peering.New(mgr, peering.Options{Name: "waits", Standalone: true, Grace: 2 * grace}))
			g.Expect(mgr.Add(peer)).To(Succeed())
			var waitErr error
			gated := peer.Gate(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				waitErr = wait(ctx, waiter)
				return reconcile.Result{}, nil
			}))
			took, err := stopDuring(g, mgr, func(ctx context.Context) error {
				synctest.Wait() // for the first term
				if timeout > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, timeout)
					defer cancel()
				}
				_, err := gated.Reconcile(ctx, reconcile.Request{})
				return err
			})
			g.Expect(err).To(Succeed())
			g.Expect(took).To(Equal(2 * grace))
			g.Expect(waitErr).To(stopped)
		})
	}

	inBubble(t, "is reported to a wait that shares the Waiter's context, whichever wakes first", func(g Gomega, s *scripted) {
		for range 200 {
			waiter := s.waiter()
			ctx, cancel := context.WithCancel(context.Background())
			started := background(func() error { return waiter.Start(ctx) })
			result := background(func() error { return wait(ctx, waiter) })
			synctest.Wait()
			cancel()
			g.Expect(<-result).To(stopped)
			g.Expect(<-started).To(Succeed())
		}
	})

	inBubble(t, "bounds a wait in work that the manager does not stop", func(g Gomega, s *scripted) {
		mgr, waiter := newManager(s)
		foreign := background(func() error {
			return withGrace(func(ctx context.Context) error { return wait(ctx, waiter) })(context.Background())
		})
		g.Expect(stopDuring(g, mgr, func(context.Context) error { return nil })).To(BeZero())
		start := time.Now()
		g.Expect(<-foreign).To(stopped)
		g.Expect(time.Since(start)).To(Equal(grace))
	})

	inBubble(t, "gives no grace after Close", func(g Gomega, s *scripted) {
		mgr, waiter := newManager(s)
		time.AfterFunc(2*time.Second, waiter.Close)
		took, err := stopDuring(g, mgr, withGrace(func(ctx context.Context) error { return wait(ctx, waiter) }))
		g.Expect(took).To(Equal(time.Second))
		g.Expect(err).To(MatchError(await.ErrStopped))
	})

	inBubble(t, "ends waits also if the manager failed to start", func(g Gomega, s *scripted) {
		mgr, waiter := newManager(s)
		g.Expect(mgr.Add(brokenCache{mgr.GetCache()})).To(Succeed())
		result := background(func() error { return wait(context.Background(), waiter) })
		g.Expect(mgr.Start(context.Background())).To(MatchError("broken"))
		g.Expect(<-result).To(stopped)
	})

	inBubble(t, "is not needed: Close serves a manager that never started", func(g Gomega, s *scripted) {
		_, waiter := newManager(s)
		result := background(func() error { return wait(context.Background(), waiter) })
		synctest.Wait()
		waiter.Close()
		waiter.Close()
		g.Expect(<-result).To(MatchError(await.ErrStopped))
	})

	inBubble(t, "is not reported for a hand-over", func(g Gomega, s *scripted) {
		current, end := context.WithCancelCause(context.Background())
		end(term.ErrPaused)
		waiter := s.waiter()
		err := withGrace(func(ctx context.Context) error { return wait(ctx, waiter) })(current)
		g.Expect(err).To(And(MatchError(term.ErrPaused), MatchError(context.Canceled), Not(MatchError(await.ErrStopped))))
	})
}

package gate

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

const testGrace = 5 * time.Second

var again = reconcile.Result{RequeueAfter: time.Nanosecond}

// gateOnly returns a Workload with no election, and a function that begins a term of it.
func gateOnly(t *testing.T) (*Workload, func() *term.Term) {
	w := New(Config{Terms: term.NewSequence(), Tracker: catchup.Install(&manager.Options{}), Pauses: true})
	w.Quitting, w.Quit = context.WithCancelCause(t.Context())
	return w, func() *term.Term {
		next := w.Terms.NewTerm(term.Config{Number: w.Terms.Current().Number() + 1, Grace: testGrace})
		t.Cleanup(func() { next.Abort(term.ErrShuttingDown) })
		w.BeginTerms(map[int]*term.Term{shard.Leader: next})
		return next
	}
}

// withAndWithoutTimeout runs a test in simulated time on both kinds of context that a controller passes.
func withAndWithoutTimeout(t *testing.T, test func(context.Context, *testing.T, *WithT)) {
	for name, timed := range map[string]bool{"with a timeout": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				if timed {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, time.Hour)
					defer cancel()
				}
				test(ctx, t, NewWithT(t))
			})
		})
	}
}

func reconcileWith(ctx context.Context, w *Workload, do func(context.Context) error) (reconcile.Result, error) {
	return Wrap[reconcile.Request](w, reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, do(ctx)
	})).Reconcile(ctx, reconcile.Request{})
}

func TestAReconcileGetsItsGraceUnlessTheLeaseIsLost(t *testing.T) {
	for name, c := range map[string]struct {
		end   func(*term.Term)
		after time.Duration
		cause error
	}{
		"hand-over": {func(t *term.Term) { t.Close(term.ErrPaused) }, testGrace, term.ErrPaused},
		"shutdown":  {func(t *term.Term) { t.Close(term.ErrShuttingDown) }, testGrace, term.ErrShuttingDown},
		"deadline":  {func(t *term.Term) { t.Extend(time.Now().Add(time.Second)) }, time.Second, term.ErrLeaseLost},
		"deadline during the grace": {func(t *term.Term) {
			t.Close(term.ErrPaused)
			t.Extend(time.Now().Add(time.Second))
		}, time.Second, term.ErrLeaseLost},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
				w, begin := gateOnly(t)
				current := begin()
				g.Expect(reconcileWith(ctx, w, func(ctx context.Context) error {
					began := time.Now()
					c.end(current)
					<-ctx.Done()
					g.Expect(time.Since(began)).To(Equal(c.after))
					g.Expect(context.Cause(ctx)).To(MatchError(c.cause))
					g.Expect(current.Drained()).NotTo(BeClosed())
					return ctx.Err()
				})).To(Equal(again))
				synctest.Wait()
				g.Expect(current.Drained()).To(BeClosed())
			})
		})
	}
}

func TestAReconcileThatEndsWithinTheGraceKeepsItsResult(t *testing.T) {
	withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
		w, begin := gateOnly(t)
		current, failure := begin(), errors.New("its own")
		_, err := reconcileWith(ctx, w, func(ctx context.Context) error {
			current.Close(term.ErrPaused)
			time.Sleep(testGrace - 1)
			g.Expect(term.Held(ctx)()).To(BeTrue())
			return failure
		})
		g.Expect(err).To(MatchError(failure))
		g.Expect(current.Held()).To(BeFalse())
	})
}

func TestAWorkContextHasTheTermAndTheCallersValuesAndEnd(t *testing.T) {
	type key struct{}
	withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
		w, begin := gateOnly(t)
		begin()
		begin()
		ctx, cancel := context.WithCancel(context.WithValue(ctx, key{}, "value"))
		g.Expect(reconcileWith(ctx, w, func(ctx context.Context) error {
			current, _ := term.InfoFrom(ctx)
			grace, _ := term.GraceFrom(ctx)
			g.Expect([]any{current.Number, grace, ctx.Value(key{})}).To(Equal([]any{int64(2), testGrace, "value"}))
			cancel()
			<-ctx.Done()
			return nil
		})).To(BeZero())
	})
}

func TestWhatAReconcilerStartsOutlivesTheCallButNotTheTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		w, begin := gateOnly(t)
		current := begin()
		var kept context.Context
		g.Expect(reconcileWith(t.Context(), w, func(ctx context.Context) error { kept = ctx; return nil })).To(BeZero())
		g.Expect(kept.Err()).To(Succeed())
		current.Close(term.ErrPaused)
		g.Expect(context.Cause(kept)).To(MatchError(term.ErrPaused))
	})
}

func TestAParkedRequestIsQueuedAgainWhenATermBegins(t *testing.T) {
	withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
		w, begin := gateOnly(t)
		began := time.Now()
		time.AfterFunc(time.Minute, func() { begin() })
		g.Expect(reconcileWith(ctx, w, func(context.Context) error { return errors.New("it ran") })).To(Equal(again))
		g.Expect(time.Since(began)).To(Equal(time.Minute))
	})
}

func TestAParkedRequestDoesNotCountAsTimedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		w, _ := gateOnly(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		g.Expect(reconcileWith(ctx, w, func(context.Context) error { return errors.New("it ran") })).To(Equal(again))
		g.Expect(ctx.Err()).To(Succeed())
		g.Expect(time.Since(began)).To(Equal(30*time.Second), "nor does it spin")
	})
}

func TestTheGateAdmitsNothingPastTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		w, begin := gateOnly(t)
		current := begin()
		current.Extend(time.Now())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		g.Expect(reconcileWith(ctx, w, func(context.Context) error { return errors.New("it ran") })).To(Equal(again))

		current.Extend(time.Now().Add(time.Hour))
		g.Expect(w.Terms.Current().IsOpen()).To(BeFalse(), "a late renewal revives nothing")
	})
}

func TestAPanickingReconcileStillDrains(t *testing.T) {
	g := NewWithT(t)
	w, begin := gateOnly(t)
	current := begin()
	g.Expect(func() { _, _ = reconcileWith(t.Context(), w, func(context.Context) error { panic("boom") }) }).To(Panic())
	current.Close(term.ErrPaused)
	g.Expect(current.Drained()).To(BeClosed())
}

func TestAControllerWithTooManyRequestsToRememberCannotBePaused(t *testing.T) {
	g := NewWithT(t)
	w, _ := gateOnly(t)
	f := &refiller{workload: w}
	attached := (&gate[int]{workload: w}).attach(f)
	w.jobs = []*job{{name: "controller", kind: gated, refiller: f, started: true}}
	for request := range maxRemembered + 1 {
		g.Expect(f.memory.overflowed()).To(BeFalse())
		attached.(*gate[int]).remember(request)
	}
	names, started := w.Unpausable()
	g.Expect(names).To(ConsistOf("controller"))
	g.Expect(started).To(BeTrue())
}

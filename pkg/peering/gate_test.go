package peering

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/stop"
	"github.com/tenure-operator/tenure/internal/term"
)

const testGrace = 5 * time.Second

var again = reconcile.Result{RequeueAfter: time.Nanosecond}

// gateOnly returns a peer with no election, and a function that begins a term of it.
func gateOnly(t *testing.T) (*Peer, func() *term.Term) {
	p := &Peer{
		opts:    Options{Grace: testGrace, LeaseDuration: 15 * time.Second, OnTermEnd: TermEndPause},
		tracker: catchup.Install(&manager.Options{}), host: newHost(), elected: make(chan struct{}), terms: term.NewSequence(),
	}
	p.quitting, p.quit = context.WithCancelCause(t.Context())
	return p, func() *term.Term {
		next := p.terms.NewTerm(term.Config{Number: p.terms.Current().Number() + 1, Grace: testGrace})
		t.Cleanup(func() { next.Abort(ErrShuttingDown) })
		p.beginTerms(termsByShard{shard.Leader: next})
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

func reconcileWith(ctx context.Context, p *Peer, do func(context.Context) error) (reconcile.Result, error) {
	return p.Gate(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, do(ctx)
	})).Reconcile(ctx, reconcile.Request{})
}

func TestAReconcileGetsItsGraceUnlessTheLeaseIsLost(t *testing.T) {
	for name, c := range map[string]struct {
		end   func(*term.Term)
		after time.Duration
		cause error
	}{
		"hand-over": {func(t *term.Term) { t.Close(ErrPaused) }, testGrace, ErrPaused},
		"shutdown":  {func(t *term.Term) { t.Close(ErrShuttingDown) }, testGrace, ErrShuttingDown},
		"deadline":  {func(t *term.Term) { t.Extend(time.Now().Add(time.Second)) }, time.Second, ErrLeaseLost},
		"deadline during the grace": {func(t *term.Term) {
			t.Close(ErrPaused)
			t.Extend(time.Now().Add(time.Second))
		}, time.Second, ErrLeaseLost},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
				p, begin := gateOnly(t)
				term := begin()
				g.Expect(reconcileWith(ctx, p, func(ctx context.Context) error {
					began := time.Now()
					c.end(term)
					<-ctx.Done()
					g.Expect(time.Since(began)).To(Equal(c.after))
					g.Expect(context.Cause(ctx)).To(MatchError(c.cause))
					g.Expect(term.Drained()).NotTo(BeClosed())
					return ctx.Err()
				})).To(Equal(again))
				synctest.Wait()
				g.Expect(term.Drained()).To(BeClosed())
			})
		})
	}
}

func TestAReconcileThatEndsWithinTheGraceKeepsItsResult(t *testing.T) {
	withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
		p, begin := gateOnly(t)
		term, failure := begin(), errors.New("its own")
		_, err := reconcileWith(ctx, p, func(ctx context.Context) error {
			term.Close(ErrPaused)
			time.Sleep(testGrace - 1)
			g.Expect(stop.Held(ctx)()).To(BeTrue())
			return failure
		})
		g.Expect(err).To(MatchError(failure))
		g.Expect(term.Held()).To(BeFalse())
	})
}

func TestAWorkContextHasTheTermAndTheCallersValuesAndEnd(t *testing.T) {
	type key struct{}
	withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
		p, begin := gateOnly(t)
		begin()
		begin()
		ctx, cancel := context.WithCancel(context.WithValue(ctx, key{}, "value"))
		g.Expect(reconcileWith(ctx, p, func(ctx context.Context) error {
			number, _ := TermFrom(ctx)
			grace, _ := stop.GraceFrom(ctx)
			g.Expect([]any{number, grace, ctx.Value(key{})}).To(Equal([]any{int64(2), testGrace, "value"}))
			cancel()
			<-ctx.Done()
			return nil
		})).To(BeZero())
	})
}

func TestWhatAReconcilerStartsOutlivesTheCallButNotTheTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		p, begin := gateOnly(t)
		term := begin()
		var kept context.Context
		g.Expect(reconcileWith(t.Context(), p, func(ctx context.Context) error { kept = ctx; return nil })).To(BeZero())
		g.Expect(kept.Err()).To(Succeed())
		term.Close(ErrPaused)
		g.Expect(context.Cause(kept)).To(MatchError(ErrPaused))
	})
}

func TestAParkedRequestIsQueuedAgainWhenATermBegins(t *testing.T) {
	withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
		p, begin := gateOnly(t)
		began := time.Now()
		time.AfterFunc(time.Minute, func() { begin() })
		g.Expect(reconcileWith(ctx, p, func(context.Context) error { return errors.New("it ran") })).To(Equal(again))
		g.Expect(time.Since(began)).To(Equal(time.Minute))
	})
}

func TestAParkedRequestDoesNotCountAsTimedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		p, _ := gateOnly(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		g.Expect(reconcileWith(ctx, p, func(context.Context) error { return errors.New("it ran") })).To(Equal(again))
		g.Expect(ctx.Err()).To(Succeed())
		g.Expect(time.Since(began)).To(Equal(30*time.Second), "nor does it spin")
	})
}

func TestTheGateAdmitsNothingPastTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		p, begin := gateOnly(t)
		term := begin()
		term.Extend(time.Now())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		g.Expect(reconcileWith(ctx, p, func(context.Context) error { return errors.New("it ran") })).To(Equal(again))

		term.Extend(time.Now().Add(time.Hour))
		g.Expect(p.Active()).To(BeFalse(), "a late renewal revives nothing")
	})
}

func TestAPanickingReconcileStillDrains(t *testing.T) {
	g := NewWithT(t)
	p, begin := gateOnly(t)
	term := begin()
	g.Expect(func() { _, _ = reconcileWith(t.Context(), p, func(context.Context) error { panic("boom") }) }).To(Panic())
	term.Close(ErrPaused)
	g.Expect(term.Drained()).To(BeClosed())
}

func TestLivenessFailsForAStuckDrainOrLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		p, begin := gateOnly(t)
		check, term := p.LivenessCheck(), begin()
		g.Expect(term.Enter()).To(BeTrue())
		time.Sleep(time.Hour)
		term.Close(ErrPaused)
		time.Sleep(testGrace + 3*p.opts.LeaseDuration)
		g.Expect(check(nil)).To(Succeed())
		time.Sleep(time.Second)
		g.Expect(check(nil)).To(MatchError(ContainSubstring("work of term 1 still runs")))
		term.Leave()
		g.Expect(check(nil)).To(Succeed())

		p.looped.Store(new(time.Now()))
		time.Sleep(time.Minute)
		g.Expect(check(nil)).To(MatchError(ContainSubstring("stuck for 1m0s")))
	})
}

func TestNestedGatesEachKeepTheirOwnTerm(t *testing.T) {
	withAndWithoutTimeout(t, func(ctx context.Context, t *testing.T, g *WithT) {
		outer, beginOuter := gateOnly(t)
		inner, beginInner := gateOnly(t)
		beginOuter()
		beginInner()
		innerTerm := beginInner()
		write := func() error { return nil }
		g.Expect(reconcileWith(ctx, outer, func(ctx context.Context) error {
			_, err := reconcileWith(ctx, inner, func(ctx context.Context) error {
				number, _ := TermFrom(ctx)
				g.Expect(number).To(BeEquivalentTo(2))
				g.Expect(inner.fenced(ctx, types.NamespacedName{}, write)).To(Succeed())
				g.Expect(outer.fenced(ctx, types.NamespacedName{}, write)).To(Succeed())

				innerTerm.Abort(ErrLeaseLost)
				<-ctx.Done()
				g.Expect(context.Cause(ctx)).To(MatchError(ErrLeaseLost))
				g.Expect(inner.fenced(ctx, types.NamespacedName{}, write)).To(MatchError(ErrNotActive))
				return nil
			})
			return err
		})).To(BeZero())
	})
}

func TestAControllerWithTooManyRequestsToRememberCannotBePaused(t *testing.T) {
	g := NewWithT(t)
	p, _ := gateOnly(t)
	f := &refiller{peer: p}
	attached := (&gate[int]{peer: p}).attach(f)
	p.workload.jobs = []*job{{name: "controller", kind: gated, refiller: f, started: true}}
	for request := range maxRemembered + 1 {
		g.Expect(f.memory.overflowed()).To(BeFalse())
		attached.(*gate[int]).remember(request)
	}
	names, started := p.workload.unpausable()
	g.Expect(names).To(ConsistOf("controller"))
	g.Expect(started).To(BeTrue())
}

func TestElectedCodeThatNoticesTheLossFirstDoesNotDelayTheExit(t *testing.T) {
	g := NewWithT(t)
	p, begin := gateOnly(t)
	p.opts.OnTermEnd = TermEndExit
	mgr, current := &Manager{peer: p}, begin()
	g.Expect(mgr.Elected()).To(BeClosed())
	current.Abort(ErrLeaseLost)
	g.Expect(mgr.Elected()).NotTo(BeClosed())
	g.Expect(p.afterLoss()).To(MatchError(ErrLeaseLost))
}

package peering

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/peering/internal/campaign"
	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

const testGrace = 5 * time.Second

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// peerWithoutElection also returns a function that begins a term.
func peerWithoutElection(t *testing.T) (*Peer, func() *term.Term) {
	p := &Peer{opts: Options{Grace: testGrace, LeaseDuration: 15 * time.Second, OnTermEnd: TermEndPause}, host: newHost()}
	p.work = gate.New(gate.Config{Terms: term.NewSequence(), Tracker: catchup.Install(&manager.Options{})})
	p.work.Quitting, p.work.Quit = context.WithCancelCause(t.Context())
	var err error
	p.reporter, err = newReporter(p.opts, logr.Discard(), &events.FakeRecorder{})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return p, func() *term.Term {
		next := p.work.Terms.NewTerm(term.Config{Number: p.work.Terms.Current().Number() + 1, Grace: testGrace})
		t.Cleanup(func() { next.Abort(ErrShuttingDown) })
		p.work.BeginTerms(map[int]*term.Term{shard.Leader: next})
		return next
	}
}

func reconcileWith(ctx context.Context, p *Peer, do func(context.Context) error) (reconcile.Result, error) {
	return p.Gate(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, do(ctx)
	})).Reconcile(ctx, reconcile.Request{})
}

type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("no network")
}

func unreachableStore(g *WithT) *lease.Store {
	store, err := lease.NewStore(&rest.Config{Host: "http://127.0.0.1", Transport: noNetwork{}}, types.NamespacedName{Namespace: "ns", Name: "lock"}, election.Timing{}.WithDefaults())
	g.Expect(err).NotTo(HaveOccurred())
	return store
}

// stuckProcess holds its loop until stuck is closed, and then ends it.
type stuckProcess struct {
	campaign.Process
	stuck <-chan struct{}
}

func (p stuckProcess) WhyNotReady() string {
	<-p.stuck
	runtime.Goexit()
	return ""
}

func TestLivenessFailsForAStuckDrainOrLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		p, begin := peerWithoutElection(t)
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

		stuck := make(chan struct{})
		defer close(stuck)
		p.loop = campaign.NewLoop(campaign.Config{Store: unreachableStore(g), Work: p.work, Process: stuckProcess{stuck: stuck}, Observer: p.reporter})
		go p.loop.Run(t.Context()) //nolint:errcheck // it never returns
		time.Sleep(time.Minute)
		g.Expect(check(nil)).To(MatchError(ContainSubstring("stuck for 1m0s")))
	})
}

func TestNestedGatesEachKeepTheirOwnTerm(t *testing.T) {
	g := NewWithT(t)
	timed, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for _, ctx := range []context.Context{t.Context(), timed} {
		outer, beginOuter := peerWithoutElection(t)
		inner, beginInner := peerWithoutElection(t)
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
	}
}

func TestElectedCodeThatNoticesTheLossFirstDoesNotDelayTheExit(t *testing.T) {
	g := NewWithT(t)
	p, begin := peerWithoutElection(t)
	p.opts.OnTermEnd = TermEndExit
	mgr, current := &Manager{peer: p}, begin()
	g.Expect(mgr.Elected()).To(BeClosed())
	current.Abort(ErrLeaseLost)
	g.Expect(mgr.Elected()).NotTo(BeClosed())
	g.Expect(process{p}.AfterLoss()).To(MatchError(ErrLeaseLost))
}

// slowlyDoneQueue keeps a worker for a moment on its way back from a reconcile.
type slowlyDoneQueue struct {
	requestQueue
	returning, returningAtShutdown atomic.Int32
}

func (q *slowlyDoneQueue) Done(req reconcile.Request) {
	q.returning.Add(1)
	defer q.returning.Add(-1)
	time.Sleep(time.Millisecond)
	q.requestQueue.Done(req)
}

func (q *slowlyDoneQueue) ShutDown() {
	time.Sleep(time.Microsecond) // a worker that is on its way has reached Done by then
	q.returningAtShutdown.Add(q.returning.Load())
	q.requestQueue.ShutDown()
}

func TestAStandalonePeerLetsItsLastWorkerParkBeforeTheQueueShutsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		p, _ := peerWithoutElection(t)
		p.opts.Standalone, p.opts.ShutdownTimeout, p.done = true, -1, make(chan struct{})
		queue := &slowlyDoneQueue{requestQueue: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())}
		for i := range 100 {
			queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: strconv.Itoa(i)}})
		}
		busy, err := controller.NewUnmanaged("busy", controller.Options{
			MaxConcurrentReconciles: 4, SkipNameValidation: new(true),
			NewQueue: func(string, workqueue.TypedRateLimiter[reconcile.Request]) requestQueue { return queue },
			Reconciler: reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				<-ctx.Done()
				return reconcile.Result{}, nil
			}),
		})
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(p.Add(busy)).To(Succeed())

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		g.Expect(p.Start(ctx)).To(Succeed())
		g.Expect(queue.ShuttingDown()).To(BeTrue())
		g.Expect(queue.returningAtShutdown.Load()).To(BeZero())
	})
}

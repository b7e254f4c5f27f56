package parity

import (
	"context"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// actLog records, in order, what code that waits for Elected does.
type actLog struct {
	mu   sync.Mutex
	acts []act
}

type act struct{ Replica, By string }

const actInterval = 20 * time.Millisecond

func (l *actLog) read() []act {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.acts)
}

// try records an act if the replica was elected, and reports whether its process still runs.
func (l *actLog) try(r *replica, by string) (running bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-r.returned:
		return false
	default:
	}
	select {
	case <-r.Elected():
		l.acts = append(l.acts, act{r.name, by})
	default:
	}
	return true
}

// addActors gives a replica a controller that needs no election, and a bare goroutine. Both act
// from when Elected closes until the process ends.
func (l *actLog) addActors(r *replica) {
	Expect(ctrl.NewControllerManagedBy(r.Manager).Named("everywhere").For(&testapi.Widget{}).
		WithOptions(controller.Options{NeedLeaderElection: new(false)}).
		Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
			l.try(r, "controller")
			return ctrl.Result{RequeueAfter: actInterval}, nil
		}))).To(Succeed())
	go func() {
		for l.try(r, "goroutine") {
			time.Sleep(actInterval)
		}
	}()
}

var _ = Describe("A leader", func() {
	It("stops the code that waited for Elected before a successor begins, when it is cut off", on(electionSides, func(ctx SpecContext, s *scene) {
		var log actLog
		// A stock replica needs the gap after the deadline, since it sees renewals only to the second.
		shortLease := timing{lease: 6 * time.Second, renewDeadline: 4 * time.Second, retry: 200 * time.Millisecond}
		a := s.startLeader(ctx, replicaOptions{timing: shortLease, setUp: log.addActors})
		b := s.start("b", replicaOptions{setUp: log.addActors})
		s.createParents(ctx, 1)
		s.awaitFinished(ctx)
		Eventually(log.read).Should(ContainElements(act{"a", "controller"}, act{"a", "goroutine"}))

		cut := a.proxy.Cut(tenuretest.Match{Path: "/leases"})
		Eventually(log.read).Should(ContainElements(act{"b", "controller"}, act{"b", "goroutine"}))
		s.expectNoHarm(ctx, b)
		Expect(cut.Hits()).NotTo(BeZero())

		acts := log.read()
		beside := map[string]int{}
		for _, act := range acts[slices.IndexFunc(acts, func(act act) bool { return act.Replica == "b" }):] {
			if act.Replica == "a" {
				beside[act.By]++
			}
		}
		Expect(beside).To(BeEmpty(), "a acted beside its successor")
		Expect(a.returned).To(BeClosed())
		Expect(a.err).To(HaveOccurred())
	}))

	It("keeps its term while the replies to its Lease writes are slow", on(electionSides, func(ctx SpecContext, s *scene) {
		// The stock election gives a request half the renew deadline. The delay is below that, and
		// above half the time from a renewal to its deadline.
		slow := timing{lease: 9 * time.Second, renewDeadline: 6 * time.Second, retry: 2700 * time.Millisecond}
		const delay = 1800 * time.Millisecond
		a := s.startLeader(ctx, replicaOptions{timing: slow})
		s.createParents(ctx, 1)
		s.awaitFinished(ctx)
		before := must(s.lease(ctx))

		fault := a.proxy.DelayReply(tenuretest.Match{Verbs: []string{"create", "update"}, Path: "/leases"}, delay)
		Consistently(a.exited, slow.renewDeadline+delay/2).ShouldNot(BeClosed())
		s.expectNoHarm(ctx, a)
		Expect(fault.Hits()).To(BeNumerically(">=", 2))
		after := must(s.lease(ctx))
		Expect(after.HolderIdentity).To(Equal(before.HolderIdentity))
		Expect(after.LeaseTransitions).To(Equal(before.LeaseTransitions))
	}))
})

package timers_test

import (
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("Under shards", func() {
	var (
		s     *site
		owned *share
		a, b  string
	)
	BeforeEach(func() {
		s, owned = newSite(mayWatch, mayPatch, mayPatchStatus), newShare(2)
		a, b = owned.namesIn(s.namespace, 0, 1)[0], owned.namesIn(s.namespace, 1, 1)[0]
		s.create(a)
		s.create(b)
	})
	storedCount := func(name string) func() int64 { return func() int64 { return s.stored(name)().Status.Count } }
	runsOf := func(name string) (runs int64) {
		for _, obj := range s.calls.all() {
			if obj.Name == name {
				runs++
			}
		}
		return runs
	}

	It("flushes a shard's statuses before it moves, keeps its finalizers, and lets the others write on", func() {
		owned.gain(0, 1)
		s.start(owned.runnable(s.newTimer(options{PatchStatus: true, Finalizer: finalizer, Grace: time.Minute, DisableEvents: true}, count)))
		Eventually(storedCount(a)).ShouldNot(BeZero())
		refusal := s.proxy.Fail(tenuretest.Match{Path: "/" + a + "/status"}, http.StatusServiceUnavailable)
		Eventually(refusal.Hits).ShouldNot(BeZero())

		drained := owned.release(0)
		Eventually(storedCount(b)).Should(BeNumerically(">", storedCount(b)()+3))
		Expect(drained).NotTo(BeClosed())
		refusal.Heal()
		Eventually(drained).Should(BeClosed())
		Expect(s.stored(a)()).To(And(HaveField("Status.Count", runsOf(a)), HaveField("Finalizers", ConsistOf(finalizer))))

		By("leaving a deletion to the shard's next owner")
		s.delete(a)
		Consistently(s.stored(a)).ShouldNot(BeNil())
		owned.gain(0)
		Eventually(s.stored(a)).Should(BeNil())
	})

	It("writes nothing more for a shard that is lost", func() {
		owned.gain(0, 1)
		timer := s.newTimer(options{PatchStatus: true, DisableEvents: true}, count)
		writes := tenuretest.Match{Path: "/" + a + "/status"}
		refusal := s.proxy.Fail(writes, http.StatusServiceUnavailable)
		s.start(owned.runnable(timer))
		Eventually(refusal.Hits).ShouldNot(BeZero())
		lost := owned.Sequence(0).Current()
		lost.Abort(timers.ErrLeaseLost)
		Eventually(lost.Drained()).Should(BeClosed())
		refusal.Heal()
		Eventually(storedCount(b)).Should(BeNumerically(">", storedCount(b)()+20))
		Expect(storedCount(a)()).To(BeZero())
	})

})

package timers_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("Writes", func() {
	var s *site
	BeforeEach(func() { s = newSite(mayWatch, mayPatch, mayPatchStatus) })

	It("land although the server takes over ten seconds for each", func() {
		s.create("a")
		delay := s.proxy.Delay(patches, 10*second+4*tick)
		timer := s.timer(options{Schedule: timers.Every(day), Finalizer: finalizer, DisableEvents: true}, nothing)
		Eventually(s.calls.count, 30*second).Should(Equal(1))
		Expect(timer.Status().LastError).To(Succeed())
		Expect(delay.Hits()).To(Equal(1))
	})

	It("are all made at a stop, under a rate limit that makes MaxLateness skip slots", func() {
		const objects = 200
		forMany(objects, func(name string) { s.create(name) })
		s.limitTo(20, mayWatch, mayPatchStatus)
		stop := s.start(s.newTimer(options{Schedule: timers.Every(day), InitialDelay: tick, MaxLateness: 2 * second, Grace: 2 * second, PatchStatus: true, DisableEvents: true}, count))
		Eventually(func() int { return s.calls.count() + int(s.metric("runs_total", "result", "skipped")) }).Should(Equal(objects))
		Expect(stop()).To(Succeed())
		recorded := 0
		for _, obj := range s.list() {
			recorded += int(obj.Status.Count)
		}
		Expect(recorded).To(And(Equal(s.calls.count()), BeNumerically("<", objects)))
	})

	DescribeTable("of healthy objects go on beside many that fail, whose retries have a bounded rate", func(code int) {
		const failing = 400
		forMany(failing, func(name string) { s.create("failing-" + name) })
		s.create("healthy")
		fault := s.proxy.Fail(tenuretest.Match{Verbs: patches.Verbs, Path: "/widgets/failing-"}, code)
		timer := s.timer(options{Schedule: timers.Every(4 * tick), PatchStatus: true, DisableEvents: true, Grace: tick}, func(ctx context.Context, obj *widget) error {
			if obj.Name != "healthy" {
				obj.Status.Message = "ran"
				return nil
			}
			return count(ctx, obj)
		})
		Eventually(timer.Status).Should(HaveField("Failing", failing))

		healthy := tenuretest.Match{Verbs: patches.Verbs, Path: "/healthy/status"}
		began, hits, writes := time.Now(), fault.Hits(), s.proxy.Count(healthy)
		Eventually(s.proxy.Count).WithArguments(healthy).Should(BeNumerically(">=", writes+15))
		const perSecond, atOnce = 32, 2 * 16
		Expect(fault.Hits()-hits).To(BeNumerically("<=", atOnce+time.Since(began).Seconds()*perSecond), fmt.Sprint("in ", time.Since(began)))
	},
		Entry("with 500", http.StatusInternalServerError),
		Entry("with 403", http.StatusForbidden),
	)
})

var _ = Describe("While other writes use up the client's rate limit", func() {
	DescribeTable("a write that has failed is tried again", func(path string) {
		s := newSite(mayWatch, mayPatch, mayPatchStatus)
		forMany(30, func(name string) { s.create(name, heldBy(finalizer)) })
		s.limitTo(20, mayWatch, mayPatch, mayPatchStatus)
		s.timer(options{Schedule: timers.Every(10 * tick), PatchStatus: true, Finalizer: finalizer, DisableEvents: true, Grace: 3 * second}, count)
		Eventually(s.proxy.Count).WithArguments(statusWrites).Should(BeNumerically(">", 30))

		fault := s.proxy.Fail(tenuretest.Match{Verbs: patches.Verbs, Path: path}, http.StatusInternalServerError)
		s.create("unlucky")
		Eventually(fault.Hits).ShouldNot(BeZero())
		s.proxy.Heal()
		Eventually(s.stored("unlucky"), 15*second).Should(HaveField("Status.Count", BeNumerically(">", 0)))
	},
		Entry("of a finalizer", "/widgets/unlucky"),
		Entry("of a status", "/widgets/unlucky/status"),
	)
})

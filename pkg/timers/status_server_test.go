package timers_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func setCondition(obj *widget, name string, number int64) {
	meta.SetStatusCondition(&obj.Status.Conditions, metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: "Test", Message: fmt.Sprint(number)})
}

func condition(name string, number int64) OmegaMatcher {
	return And(HaveField("Type", name), HaveField("Message", fmt.Sprint(number)))
}

func counted(n int) OmegaMatcher { return HaveField("Status.Count", BeEquivalentTo(n)) }

var _ = Describe("Writing the status", func() {
	var s *site
	daily := options{PatchStatus: true, Schedule: timers.Every(day)}
	BeforeEach(func() {
		s = newSite(mayWatch, mayPatchStatus, mayRecord)
		s.create("a")
	})

	It("keeps ticking through a minute of 503s, a dead connection or conflicts, and loses no run", Label("slow"), func() {
		type trial struct {
			*site
			timer *timers.Timer[*widget]
			fault *tenuretest.Fault
			runs  atomic.Int64
			done  atomic.Bool
		}
		var trials []*trial
		for _, inject := range []func(*tenuretest.Proxy) *tenuretest.Fault{
			func(p *tenuretest.Proxy) *tenuretest.Fault { return p.Fail(statusWrites, 503) },
			func(p *tenuretest.Proxy) *tenuretest.Fault { return p.Fail(statusWrites, 409) },
			func(p *tenuretest.Proxy) *tenuretest.Fault { return p.DropReply(statusWrites) },
			(*tenuretest.Proxy).Blackhole,
		} {
			t := &trial{site: newSite(mayWatch, mayPatchStatus, mayRecord)}
			t.create("a")
			t.timer = t.site.timer(options{PatchStatus: true, Schedule: timers.Every(2 * tick)}, func(_ context.Context, obj *widget) error {
				if !t.done.Load() {
					obj.Status.Count++
					t.runs.Add(1)
				}
				return nil
			})
			Eventually(t.stored("a")).ShouldNot(counted(0))
			t.fault, trials = inject(t.proxy), append(trials, t)
		}

		began := time.Now()
		// A write on a dead connection fails only at its timeout of 35 s, so three of them outlast the minute.
		awaitsTimeouts := func() bool { return trials[3].metric("status_write_errors_total") < 3 }
		for time.Since(began) < time.Minute || awaitsTimeouts() && time.Since(began) < 3*time.Minute {
			before := make([]int64, len(trials))
			for i, t := range trials {
				before[i] = t.runs.Load()
			}
			for i, t := range trials {
				Eventually(t.runs.Load).Should(BeNumerically(">=", before[i]+20))
			}
		}
		// At the cap a write is tried every 5 s at most; a conflict is rebased four times each.
		attempts := 8 + int(time.Since(began)/(5*second))
		Expect(trials[0].fault.Hits()).To(BeNumerically("<=", attempts))
		Expect(trials[1].fault.Hits()).To(BeNumerically("<=", 4*attempts))
		Expect(must(trials[0].timer.Task(trials[0].key("a"))).LastError).To(MatchError(apierrors.IsServiceUnavailable, "is a 503"))
		for _, t := range trials {
			Expect(t.fault.Hits()).NotTo(BeZero())
			Expect(t.metric("status_write_errors_total")).To(BeNumerically(">=", 3))
			Expect(t.timer.Status().LastError).To(MatchError(ContainSubstring("writing the status")))
			t.done.Store(true)
			t.fault.Heal()
		}
		for _, t := range trials {
			Eventually(t.timer.Status).Should(And(HaveField("PendingWrites", 0), HaveField("Failing", 0)))
			Expect(t.stored("a")()).To(counted(int(t.runs.Load())))
			Expect(t.metric("runs_total", "result", "error")).To(BeZero())
		}
	})

	It("reports an invalid status, drops it and writes the next", func() {
		timer := s.timer(daily, func(_ context.Context, obj *widget) error {
			if s.calls.count() == 1 {
				obj.Status.Count = -1
			}
			obj.Status.Message = fmt.Sprint("run ", s.calls.count())
			return nil
		})
		Eventually(timer.Status).Should(HaveField("LastError", MatchError(ContainSubstring("status.count"))))
		Consistently(func() int { return s.proxy.Count(statusWrites) }).Should(Equal(2))

		Expect(timer.RunNow(s.key("a"))).To(Succeed())
		Eventually(s.stored("a")).Should(And(counted(0), HaveField("Status.Message", "run 2")))
		Eventually(timer.Status).Should(HaveField("Failing", 0))
	})

	It("writes once, even if the run failed, and not again while nothing changes", func() {
		s.timer(options{PatchStatus: true}, func(_ context.Context, obj *widget) error {
			obj.Status.Message, obj.Spec.Value = "broken", "only the status is written"
			return errBroken
		})
		Eventually(s.stored("a")).Should(And(HaveField("Status.Message", "broken"), HaveField("Spec.Value", "")))
		Eventually(s.calls.count).Should(BeNumerically(">", s.calls.count()+5))
		Expect(s.proxy.Count(statusWrites)).To(Equal(1))
		Expect(s.proxy.Count(liveReads)).To(BeZero())
	})

	It("retries a failed write without running again", func() {
		fault := s.proxy.Fail(tenuretest.Match{Path: "/status", Times: 2}, 500)
		s.timer(daily, count)
		Eventually(s.stored("a")).Should(counted(1))
		Expect([]int{fault.Hits(), s.calls.count()}).To(Equal([]int{2, 1}))
	})

	It("shows runs their own writes while the cache lags", func() {
		timer := s.timer(daily, count)
		Eventually(s.stored("a")).Should(counted(1))
		stall := s.proxy.Stall(watches)
		for n := 2; n < 5; n++ {
			Expect(timer.RunNow(s.key("a"))).To(Succeed())
			Eventually(s.stored("a")).Should(counted(n))
		}
		Expect(stall.Hits()).NotTo(BeZero())
	})

	It("shows runs a write whose reply was lost, while the cache lags and the next write fails", func(ctx context.Context) {
		obj := s.stored("a")()
		obj.Status.Message = "old"
		Expect(cluster.Client().Status().Update(ctx, obj)).To(Succeed())
		gate, open := newGate()
		timer := s.timer(daily, func(_ context.Context, obj *widget) error {
			<-gate
			if s.calls.count() == 1 {
				obj.Status.Message = "first"
			}
			obj.Status.Count++
			return nil
		})
		Eventually(func() int { return s.proxy.Open(watches) }).Should(Equal(1))
		lag, reads := s.proxy.Stall(watches), s.proxy.Stall(liveReads)
		s.proxy.DropReply(tenuretest.Match{Path: "/status", Times: 1})
		open()
		Eventually(reads.Hits).ShouldNot(BeZero())
		outage := s.proxy.Fail(statusWrites, 503)
		Expect(timer.RunNow(s.key("a"))).To(Succeed())
		Eventually(s.metric).WithArguments("runs_total").Should(Equal(2.0))
		reads.Heal()
		Eventually(outage.Hits).ShouldNot(BeZero())

		Expect(timer.RunNow(s.key("a"))).To(Succeed())
		Eventually(s.calls.count).Should(Equal(3))
		Expect(s.calls.all()[2]).To(And(counted(2), HaveField("Status.Message", "first")))
		Expect(lag.Hits()).NotTo(BeZero())
	})

	It("keeps the parts of another writer's list element that its own copy lacks", func(ctx context.Context) {
		obj := s.stored("a")()
		setCondition(obj, "Theirs", 1)
		Expect(cluster.Client().Status().Update(ctx, obj)).To(Succeed())
		s.newManager(func(o *manager.Options) {
			// A Go type that is older than the other writer's has the same effect.
			o.Cache.DefaultTransform = func(obj any) (any, error) {
				obj.(*widget).Status.Conditions[0].Message = ""
				return obj, nil
			}
		})
		s.timer(daily, func(_ context.Context, obj *widget) error { setCondition(obj, "Ours", 1); return nil })
		Eventually(s.stored("a")).Should(HaveField("Status.Conditions", HaveLen(2)))
		Expect(s.stored("a")().Status.Conditions).To(ConsistOf(condition("Theirs", 1), condition("Ours", 1)))
	})

	It("changes a list in one request while the cache is current", func() {
		timer := s.timer(daily, func(_ context.Context, obj *widget) error {
			setCondition(obj, "Ours", int64(s.calls.count()))
			return nil
		})
		Eventually(s.stored("a")).Should(HaveField("Status.Conditions", ConsistOf(condition("Ours", 1))))
		Expect(timer.RunNow(s.key("a"))).To(Succeed())
		Eventually(s.stored("a")).Should(HaveField("Status.Conditions", ConsistOf(condition("Ours", 2))))
		Expect([]int{s.proxy.Count(statusWrites), s.proxy.Count(liveReads)}).To(Equal([]int{2, 0}))
	})

	It("ticks on its slots while another client edits 20 times a second, and undoes none of that", func(ctx context.Context) {
		var slots journal[timers.Run]
		s.proxy.Delay(statusWrites, 2*tick) // so every write meets an edit
		s.timer(options{PatchStatus: true, Schedule: timers.Every(second)}, func(ctx context.Context, obj *widget) error {
			if slots.count() < 10 {
				slots.add(timers.RunFrom(ctx))
				obj.Status.Count++
				setCondition(obj, "Ours", obj.Status.Count)
			}
			return nil
		})

		var edits int64
		Eventually(func() *widget {
			edits++
			if edits%8 != 0 {
				s.patch("a", fmt.Sprintf(`{"spec":{"value":"%d"}}`, edits))
				return s.stored("a")()
			}
			Expect(retry.RetryOnConflict(retry.DefaultRetry, func() error {
				obj := s.stored("a")()
				if edits > 8 {
					Expect(obj.Status.Conditions).To(ContainElement(condition("Theirs", edits-8)))
				}
				setCondition(obj, "Theirs", edits)
				return cluster.Client().Status().Update(ctx, obj)
			})).To(Succeed())
			return s.stored("a")()
		}).WithPolling(tick).Should(counted(10))

		Expect(s.stored("a")().Status.Conditions).To(ConsistOf(condition("Ours", 10), condition("Theirs", edits-edits%8)))
		Expect(s.proxy.Answered(statusWrites, 409)).NotTo(BeZero())
		for i, run := range slots.all()[1:] {
			since := run.Scheduled.Sub(slots.all()[i].Scheduled)
			Expect(since).To(BeNumerically(">", 0))
			Expect(since % second).To(BeZero())
		}
	})

	It("takes a lost race for one field as a conflict, not as an invalid status", func(ctx context.Context) {
		s.proxy.Fail(tenuretest.Match{Path: "/status", Times: 1}, 409)
		stall := s.proxy.Stall(statusWrites)
		s.timer(daily, func(_ context.Context, obj *widget) error { setCondition(obj, "Ours", 1); return nil })
		Eventually(stall.Hits).Should(Equal(1))
		obj := s.stored("a")()
		setCondition(obj, "Theirs", 1)
		Expect(cluster.Client().Status().Update(ctx, obj)).To(Succeed())
		stall.Heal()
		Eventually(s.stored("a")).Should(HaveField("Status.Conditions", ConsistOf(condition("Ours", 1), condition("Theirs", 1))))
		Expect(s.proxy.Answered(statusWrites, 422)).To(Equal(1))
	})

	DescribeTable("never writes onto a replacement", func(conflicts int) {
		if conflicts > 0 {
			s.proxy.Fail(tenuretest.Match{Path: "/status", Times: conflicts}, 409)
		}
		stall := s.proxy.Stall(statusWrites)
		timer := s.timer(options{PatchStatus: true, When: func(obj *widget) bool { return obj.Spec.Value == "" }}, count)
		Eventually(stall.Hits).Should(Equal(1))
		s.delete("a")
		s.create("a", value("replacement"))
		stall.Heal()
		Eventually(func() int { return s.proxy.Answered(statusWrites, 409) + s.proxy.Answered(statusWrites, 422) }).Should(BeNumerically(">", conflicts))
		Eventually(timer.Status).Should(HaveField("PendingWrites", 0))
		Consistently(s.stored("a")).Should(counted(0))
	}, Entry("on the first try", 0), Entry("on a later one", 1))

	It("lets a run finish during a shutdown, and writes its status", func() {
		stop := s.start(s.newTimer(options{PatchStatus: true, Grace: 25 * second}, func(ctx context.Context, obj *widget) error {
			time.Sleep(2 * second)
			obj.Status.Count++
			return ctx.Err()
		}))
		Eventually(s.calls.count).ShouldNot(BeZero())
		Expect(stop()).To(Succeed())
		Expect(s.stored("a")()).To(counted(s.calls.count()))
		Expect(s.metric("runs_total")).To(Equal(s.metric("runs_total", "result", "success")))
	})

	Context("under peering", func() {
		It("flushes at a hand-over, but writes nothing once the Lease is lost", func() {
			s.start()
			timer := s.newTimer(options{PatchStatus: true, Schedule: timers.Every(day), Grace: time.Minute}, count)
			for _, lost := range []bool{false, true} {
				fault := s.proxy.Fail(statusWrites, 503)
				term := startTerm(timer)
				Eventually(timer.Status).Should(HaveField("Failing", 1))
				if lost {
					term.abort(timers.ErrLeaseLost)
				} else {
					term.pause(timers.ErrPaused)
					Consistently(term.returned).ShouldNot(Receive())
					fault.Heal()
				}
				Eventually(term.returned).Should(Receive(BeNil()))
				fault.Heal()
				Consistently(s.stored("a")).Should(counted(1))
			}
			Expect(s.calls.count()).To(Equal(2))
		})

		It("writes nothing after waking from a freeze", func() {
			s.start()
			gate, open := newGate()
			term := startTerm(s.newTimer(daily, func(ctx context.Context, obj *widget) error { <-gate; return count(ctx, obj) }))
			Eventually(s.calls.count).Should(Equal(1))
			term.frozen.Store(true)
			open()
			Consistently(func() int { return s.proxy.Count(anyWrite) }).Should(BeZero())
			term.abort(timers.ErrLeaseLost)
			Eventually(term.returned).Should(Receive(BeNil()))
		})

	})
})

package writeback

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

const unlimited = -1

func TestAStopFlushesWhatRunsLeaveWhileWritesLag(t *testing.T) {
	for name, test := range map[string]struct {
		qps           float32
		runs          int
		latency       time.Duration
		wantPerSecond float64
	}{
		"20 requests a second":      {20, 16, 0, 20},
		"5 requests a second":       {5, 16, 0, 5},
		"a limit and many workers":  {20, 200, 0, 20},
		"answers that take seconds": {unlimited, 16, 2 * time.Second, 8},
		"slow answers and a limit":  {20, 16, time.Second, 16},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.qps, test.runs, func(r *rig) {
				r.setFault(onStatus(fault{delay: test.latency}))
				stop := r.runAll(r.track(500))
				sleep(10*time.Second + 500*time.Millisecond)
				r.Expect(r.landed()).To(BeNumerically(">=", 10*test.wantPerSecond), "holding runs back costs no throughput")
				ran := stop()
				r.writer.Drain()
				sleep(grace)
				r.Expect([]int{r.landed(), r.patches, r.lists, r.writer.Pending()}).To(Equal([]int{ran, ran, 0, 0}))
			})
		})
	}
}

func TestRunsGoOnWhileWritesFailAndRequestsStayBounded(t *testing.T) {
	for name, f := range map[string]fault{
		"unavailable": {code: http.StatusServiceUnavailable},
		"forbidden":   {code: http.StatusForbidden},
		"throttled":   {code: http.StatusTooManyRequests},
		"silent":      {delay: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, unlimited, 16, func(r *rig) {
				const objects = 100
				r.setFault(onStatus(f))
				stop := r.runAll(r.track(objects))
				sleep(grace + time.Second)
				r.Expect(stop()).To(Equal(objects))
				r.Expect(r.writer.Pending()).To(Equal(objects))
				r.with(func() { r.Expect(r.patches).To(BeNumerically("<=", 6*objects)) })

				r.setFault(nil)
				sleep(time.Minute)
				r.Expect([]int{r.landed(), r.writer.Pending(), r.mostOpen}).To(Equal([]int{objects, 0, minWidth}))
			})
		})
	}
}

func TestOneObjectThatFailsDoesNotEndTheBackPressure(t *testing.T) {
	simulate(t, 20, 16, func(r *rig) {
		r.setFault(func(_ bool, body string) fault {
			if strings.Contains(body, `"resourceVersion":"1"`) {
				return fault{code: http.StatusForbidden}
			}
			return fault{}
		})
		stop := r.runAll(r.track(400))
		defer stop()
		for range 100 {
			sleep(100 * time.Millisecond)
			r.Expect(r.writer.Pending()).To(BeNumerically("<=", 2*minWidth+1))
		}
		r.Expect(r.failures()).NotTo(BeEmpty())
	})
}

func TestARemovalWaitsForNoBacklog(t *testing.T) {
	for name, test := range map[string]struct {
		qps   float32
		fault fault
	}{
		"slow statuses":        {unlimited, fault{delay: 2 * time.Second}},
		"throttled statuses":   {unlimited, fault{code: http.StatusTooManyRequests}},
		"20 requests a second": {20, fault{}},
		"5 requests a second":  {5, fault{}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.qps, 16, func(r *rig) {
				r.setFault(onStatus(test.fault))
				objects := r.track(300)
				for i := range 100 {
					r.want(r.writer.Track(r.change(fmt.Sprint("new-", i), func(*widget) {})), Add)
				}
				stop := r.runAll(objects)
				defer stop()
				sleep(time.Second)
				for _, i := range []int{0, 31, 299} {
					objects[i].Observe(r.change(fmt.Sprint(i), func(obj *widget) { obj.DeletionTimestamp = new(metav1.Now()) }))
					r.want(objects[i], RemoveIfUnmatched)
					sleep(time.Second)
					r.Expect(r.get(fmt.Sprint(i))).To(BeNil())
				}
				r.Expect(r.writer.Pending()).To(BeNumerically(">", 3), "there was a backlog")
			})
		})
	}
}

func TestTheLastStatusLandsBeforeTheFinalizerGoes(t *testing.T) {
	simulate(t, unlimited, 16, func(r *rig) {
		r.setFault(onStatus(fault{delay: statusHeadStart / 2}))
		r.mutate = func(obj *widget) { r.Expect(obj.Status.Count).To(BeEquivalentTo(1)) }
		o := r.track(1)[0]
		r.run(context.Background(), o, increment)
		r.want(o, Remove)
		sleep(statusHeadStart * 3 / 4)
		r.Expect(r.get("0").Finalizers).To(BeEmpty())
	})
}

func TestNothingIsWrittenWhileTheLeaseIsInDoubt(t *testing.T) {
	simulate(t, unlimited, 16, func(r *rig) {
		r.frozen = true
		o := r.track(1)[0]
		r.run(context.Background(), o, increment)
		r.want(o, Remove)
		sleep(time.Minute)
		r.with(func() { r.Expect(r.patches).To(BeZero()); r.frozen = false })
		sleep(time.Second)
		r.Expect(r.get("0")).To(And(HaveField("Finalizers", BeEmpty()), HaveField("Status.Count", BeEquivalentTo(1))))
	})
}

func TestARefusedEditIsDroppedAndTheNextOneLands(t *testing.T) {
	simulate(t, unlimited, 16, func(r *rig) {
		r.setFault(onStatus(fault{code: http.StatusServiceUnavailable}))
		o := r.track(1)[0]
		r.run(context.Background(), o, func(status *testapi.Status) { status.Count, status.Message = 1, "bad" })
		sleep(time.Second)
		r.run(context.Background(), o, func(status *testapi.Status) { status.Count, status.ObservedGeneration = 2, 1 })
		r.setFault(func(_ bool, body string) fault {
			if strings.Contains(body, "bad") {
				return fault{code: http.StatusBadRequest, message: `admission webhook "a" denied the request`}
			}
			return fault{}
		})
		sleep(time.Minute)
		r.Expect(r.get("0").Status).To(BeZero())
		r.Expect(o.Err()).To(MatchError(ContainSubstring("the change to count, message, observedGeneration is dropped: admission webhook")))
		r.Expect(r.writer.Pending()).To(BeZero())

		r.run(context.Background(), o, increment)
		sleep(time.Second)
		r.Expect(r.get("0").Status).To(Equal(testapi.Status{Count: 1}))
		r.Expect(o.Err()).To(Succeed())
	})
}

func TestAValueThatAWebhookRewritesIsReportedAndNotFoughtOver(t *testing.T) {
	simulate(t, unlimited, 16, func(r *rig) {
		r.mutate = func(obj *widget) { obj.Status.Message = "rewritten" }
		o := r.track(1)[0]
		r.run(context.Background(), o, func(status *testapi.Status) { status.Count, status.Message = 1, "ours" })
		sleep(time.Minute)
		r.Expect(r.failures()).To(ConsistOf(MatchError(ContainSubstring("status.message: the server accepted"))))
		r.Expect(r.patches).To(Equal(1))
	})
}

func TestRunsFollowTheCacheWhenVersionsGoBack(t *testing.T) {
	simulate(t, unlimited, 16, func(r *rig) {
		r.version = 100
		o := r.track(1)[0]
		r.run(context.Background(), o, increment)
		sleep(time.Second)
		r.version = 0
		restored := r.change("0", func(obj *widget) { obj.Status.Count = 0 })
		o.Observe(restored)
		r.Expect(o.View().Object).To(BeIdenticalTo(restored))
	})
}

// Runs, another writer, goals, a lagging cache and faults interleave at random.
func TestEveryEditLandsAndTheGoalIsReachedWhateverFails(t *testing.T) {
	faults := []fault{
		{}, {}, {delay: time.Second}, {loseReply: true}, {code: http.StatusServiceUnavailable},
		{code: http.StatusConflict}, {code: http.StatusForbidden}, {code: http.StatusTooManyRequests},
	}
	condition := func(name string, number int64) metav1.Condition {
		return metav1.Condition{Type: name, Status: metav1.ConditionTrue, Message: fmt.Sprint(number), LastTransitionTime: metav1.Unix(1, 0)}
	}
	for seed := range uint64(60) {
		simulate(t, unlimited, 16, func(r *rig) {
			steps, faulty := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			r.setFault(func(bool, string) fault { return faults[faulty.IntN(len(faults))] })
			o, goal := r.track(1)[0], Add
			var events []*widget
			var ours, theirs int64
			run := func() {
				ours++
				r.run(context.Background(), o, func(status *testapi.Status) {
					r.Expect(status.Count).To(Equal(ours-1), "seed %d: a run sees all earlier ones", seed)
					status.Count, status.Message = ours, strings.Repeat("x", int(ours%2))
					meta.SetStatusCondition(&status.Conditions, condition("Ours", ours))
				})
			}
			interfere := func() {
				theirs++
				r.change("0", func(obj *widget) { meta.SetStatusCondition(&obj.Status.Conditions, condition("Theirs", theirs)) })
			}
			for range 40 {
				switch steps.IntN(6) {
				case 0:
					run()
				case 1:
					interfere()
				case 2:
					goal = []Goal{Add, Remove}[steps.IntN(2)]
				case 3:
					events = append(events, r.get("0"))
				case 4:
					if len(events) > 0 {
						o.Observe(events[0])
						events = events[1:]
					}
				default:
					sleep(time.Duration(steps.IntN(2000)) * time.Millisecond)
				}
				r.want(o, goal)
			}
			run()
			interfere()
			r.setFault(nil)
			sleep(time.Minute)

			stored := r.get("0")
			r.Expect(stored.Status).To(And(
				HaveField("Count", ours), HaveField("Message", HaveLen(int(ours%2))),
				HaveField("Conditions", ConsistOf(condition("Ours", ours), condition("Theirs", theirs))),
			), "seed %d", seed)
			r.Expect(slices.Contains(stored.Finalizers, finalizer)).To(Equal(goal == Add), "seed %d", seed)
			r.Expect(r.want(o, goal).Runnable).To(Equal(goal == Add), "seed %d", seed)
			r.Expect(r.writer.Pending()).To(BeZero(), "seed %d", seed)
			r.Expect(o.Err()).To(Succeed(), "seed %d", seed)
		})
	}
}

func TestOnlyTheContentOfAWriteGetsItDropped(t *testing.T) {
	answer := func(code int32, message string, causes ...metav1.StatusCause) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message, Details: &metav1.StatusDetails{Causes: causes}}}
	}
	for want, errs := range map[failureKind][]error{
		unanswered: {errors.New("EOF"), answer(504, ""), answer(500, `failed calling webhook "a"`), answer(500, `admission webhook "a" denied the request`)},
		turnedAway: {answer(401, ""), answer(403, `User "a" cannot patch resource "widgets/status"`), answer(429, "")},
		outdated:   {answer(404, ""), answer(409, ""), answer(422, "the server rejected our request")},
		invalid:    {answer(422, "", metav1.StatusCause{Field: "status.count"})},
		denied:     {answer(400, ""), answer(403, "with binding 'a' denied request"), answer(409, `admission webhook "a" denied the request`)},
		tooLarge:   {answer(413, ""), answer(500, "etcdserver: request is too large"), answer(500, "trying to send message larger than max")},
	} {
		for _, err := range errs {
			NewWithT(t).Expect(classify(err)).To(Equal(want), "%#v", err)
		}
	}
}

func TestCostsGrowInProportionToTheObjects(t *testing.T) {
	allocations := func(objects int) float64 {
		return testing.AllocsPerRun(1, func() {
			simulate(t, unlimited, 16, func(r *rig) {
				stop := r.runAll(r.track(objects))
				sleep(time.Minute)
				r.Expect([]int{stop(), r.landed(), r.patches, r.lists}).To(Equal([]int{objects, objects, objects, 0}))
			})
		})
	}
	NewWithT(t).Expect(allocations(300)).To(BeNumerically("<=", 12*allocations(30)))
}

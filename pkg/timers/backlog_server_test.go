package timers_test

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var widgetLists = tenuretest.Match{Verbs: []string{"list", "get"}, Path: "/widgets"}

// connect gives the site a proxy and a manager with this config.
func (s *site) connect(config *rest.Config) {
	s.proxy = must(cluster.NewProxy(config))
	DeferCleanup(s.proxy.Close)
	s.newManager()
}

// limitTo gives the site's manager a client-side rate limit.
func (s *site) limitTo(qps float32, rules ...rbacv1.PolicyRule) {
	config := must(cluster.NewUser(context.Background(), "operator", tenuretest.Grant{Rules: rules})).Config()
	config.QPS, config.Burst = qps, 5
	s.connect(config)
}

func recordRun(ctx context.Context, obj *widget) error {
	obj.Status.Count++
	obj.Status.LastRun = &metav1.MicroTime{Time: timers.RunFrom(ctx).Scheduled}
	return nil
}

var _ = Describe("With many objects", func() {
	var s *site
	recorded := options{Schedule: timers.Every(day), PatchStatus: true, LastRun: lastRun, DisableEvents: true}
	BeforeEach(func() { s = newSite(mayWatch, mayPatch, mayPatchStatus) })

	It("a hand-over in mid-flight at a low rate limit repeats no run, and costs one request for each", func() {
		const objects = 160
		forMany(objects, func(name string) { s.create(name) })
		s.limitTo(40, mayWatch, mayPatchStatus, rbacv1.PolicyRule{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"*"}})
		opts := recorded
		opts.Grace = 2 * second
		standbyIsUp, open := newGate()
		defer open()
		replica := func() (stop func() error) {
			mgrOpts := testkit.ManagerOptions(scheme)
			mgrOpts.Cache.DefaultNamespaces = map[string]cache.Config{s.namespace: {}}
			mgrOpts.LeaderElection, mgrOpts.LeaderElectionID, mgrOpts.LeaderElectionNamespace = true, "lock", s.namespace
			s.mgr = must(peering.NewManager(s.proxy.Config(), mgrOpts, peering.Options{ReleaseOnCancel: true}))
			Expect(s.mgr.Add(s.newTimer(opts, func(ctx context.Context, obj *widget) error {
				<-standbyIsUp
				return recordRun(ctx, obj)
			}))).To(Succeed())
			stop = testkit.Run(s.mgr)
			DeferCleanup(stop)
			return stop
		}
		stopFirst := replica()
		Eventually(s.calls.count).ShouldNot(BeZero())
		replica()
		Eventually(s.proxy.Open).WithArguments(tenuretest.Match{Verbs: watches.Verbs, Path: "/widgets"}).Should(Equal(2))
		open()
		Eventually(s.calls.count).Should(BeNumerically(">=", objects/4))
		Expect(stopFirst()).To(Succeed())

		Eventually(s.list).WithPolling(5 * tick).Should(HaveEach(counted(1)))
		Expect([]int{s.calls.count(), s.proxy.Count(statusWrites)}).To(Equal([]int{objects, objects}))
		Expect(s.proxy.Count(widgetLists)).To(BeNumerically("<=", 4))
	})

	It("runs go on while status writes are throttled, and a deletion waits for none of them", func() {
		const objects = 60
		forMany(objects, func(name string) { s.create(name, heldBy(finalizer)) })
		fault := s.proxy.Throttle(statusWrites, second)
		opts := recorded
		opts.Finalizer, opts.Grace = finalizer, 2*second
		s.timer(opts, recordRun)
		Eventually(s.calls.count).Should(Equal(objects))
		hits := fault.Hits()

		// The first object's own write is under way, and the last one's has yet to start.
		for _, obj := range []*widget{s.calls.all()[0], s.calls.all()[objects-1]} {
			s.delete(obj.Name)
			Eventually(s.stored(obj.Name)).Should(BeNil())
		}
		Expect(hits).NotTo(BeZero())
		Expect(s.metric("status_write_errors_total")).To(BeNumerically("<", objects/2), "status writes that had their turn first")
	})

	It("a deletion does not queue behind status writes in the client's rate limiter", func() {
		forMany(60, func(name string) { s.create(name, heldBy(finalizer)) })
		s.limitTo(10, mayWatch, mayPatch, mayPatchStatus)
		timer := s.timer(options{PatchStatus: true, Finalizer: finalizer, DisableEvents: true, Grace: second}, count)
		Eventually(s.proxy.Count).WithArguments(statusWrites).Should(BeNumerically(">", 10))
		s.delete("59")
		Eventually(timer.RunNow).WithArguments(s.key("59")).Should(MatchError(timers.ErrNoTask))
		before := s.proxy.Count(statusWrites)

		Eventually(s.stored("59")).Should(BeNil())
		for _, request := range s.proxy.Requests(patches) {
			if request.Path == fmt.Sprintf("/apis/%s/namespaces/%s/widgets/59", testapi.GroupVersion, s.namespace) {
				break
			}
			before--
		}
		Expect(-before).To(BeNumerically("<", 10), "status writes that went first")
	})

	It("the log says so when status writes have made runs a minute late", func() {
		forMany(60, func(name string) { s.create(name) })
		s.limitTo(2, mayWatch, mayPatchStatus)
		var logs journal[string]
		s.newManager(func(o *manager.Options) {
			o.Logger = funcr.New(func(_, line string) { logs.add(line) }, funcr.Options{})
		})
		opts, clock := recorded, clocktesting.NewFakeClock(time.Now())
		opts.Clock, opts.Grace = clock, tick
		s.timer(opts, recordRun)
		Eventually(s.proxy.Count).WithArguments(statusWrites).ShouldNot(BeZero())
		clock.Step(time.Minute)
		Eventually(logs.all).Should(ContainElement(ContainSubstring("Runs are late because they wait for status writes")))
	})

	It("a term reads the kind a few times, and runs or skips every slot", func() {
		const objects = 100
		forMany(objects, func(name string) { s.create(name) })
		s.limitTo(5, mayWatch, mayPatchStatus)
		opts := recorded
		opts.MaxLateness, opts.Grace = 6*second, tick
		timer := s.newTimer(opts, recordRun)
		s.start()
		term := startTerm(timer)
		Eventually(s.metric).WithArguments("runs_total").Should(BeEquivalentTo(objects))
		Expect(s.calls.count() + int(s.metric("runs_total", "result", "skipped"))).To(Equal(objects))
		Expect(s.proxy.Count(widgetLists)).To(BeNumerically("<=", 5))
		term.abort(timers.ErrLeaseLost)
		Eventually(term.returned).Should(Receive(BeNil()))
	})
})

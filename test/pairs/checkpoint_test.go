package pairs

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// backups is a nightly timer that records nothing. Its runs wait for a permit each.
type backups struct {
	permits chan struct{}

	mu       sync.Mutex
	finished map[string]int
}

const (
	backedUp = 60
	// The runs that wait for a permit outlast the grace, so its second half is the time for the last checkpoint.
	grace = 4 * time.Second
)

func (s scene) newBackups(ctx context.Context) *backups {
	for i := range backedUp - 1 {
		Expect(admin.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: fmt.Sprint("w", i)}})).To(Succeed())
	}
	return &backups{permits: make(chan struct{}, 2*backedUp), finished: map[string]int{}}
}

func (b *backups) permit(runs int) {
	for range runs {
		b.permits <- struct{}{}
	}
}

func (b *backups) counts() map[string]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.finished)
}

// startOn returns once the timer has tasks.
func (b *backups) startOn(o *operator, clock *clocktesting.FakeClock) *timers.Timer[*testapi.Widget] {
	timer := must(timers.New(o, &testapi.Widget{}, func(ctx context.Context, widget *testapi.Widget) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.permits:
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.finished[widget.Name]++
		return nil
	}, timers.Options[*testapi.Widget]{Name: "backup", Schedule: must(timers.Cron("@daily", nil)), Clock: clock, Workers: 2, Grace: grace}))
	Expect(o.Add(timer)).To(Succeed())
	o.start()
	Eventually(timer.Status).Should(HaveField("Tasks", BeNumerically(">", 0)))
	return timer
}

var _ = Describe("A nightly slot that is being worked off", func() {
	var s scene
	var b *backups
	var clock *clocktesting.FakeClock
	BeforeEach(func(ctx SpecContext) {
		s, clock = newScene(ctx), clocktesting.NewFakeClock(time.Now().Add(time.Hour))
		b = s.newBackups(ctx)
	})
	beginOn := func(o *operator) {
		Eventually(b.startOn(o, clock).Status).Should(HaveField("Tasks", backedUp))
		clock.Step(24 * time.Hour)
		b.permit(backedUp / 4)
		Eventually(b.counts).Should(HaveLen(backedUp / 4))
	}
	expectOneRunEach := func() {
		GinkgoHelper()
		b.permit(backedUp)
		Eventually(b.counts).Should(HaveLen(backedUp))
		Consistently(b.counts).Should(HaveEach(1))
	}

	It("gets one run for each object through a hand-over", func() {
		beginOn(s.newOperator("first", 0))
		b.startOn(s.newOperator("second", 1), clock)
		expectOneRunEach()
	})

	It("gets one run for each object when a replica is added", func() {
		s.shards = 8
		beginOn(s.newOperator("first", 0))
		b.startOn(s.newOperator("second", 0), clock)
		expectOneRunEach()
	})

	It("gets one run for each object through changes of the number of shards", func() {
		o := s.newOperator("first", 0)
		beginOn(o)
		for i, shards := range []int{5, 3, 0} {
			Expect(o.stop()).To(Succeed())
			s.shards = shards
			o = s.newOperator(fmt.Sprint("with-", shards), 0)
			Eventually(b.startOn(o, clock).Status).Should(HaveField("Tasks", backedUp))
			b.permit(10)
			Eventually(b.counts).Should(HaveLen(backedUp/4 + 10*(i+1)))
		}
		expectOneRunEach()
	})
})

var _ = Describe("Two deployments with one ServiceAccount and no election", func() {
	It("do not share a checkpoint if they select different namespaces", func(ctx SpecContext) {
		clock := clocktesting.NewFakeClock(time.Now().Add(time.Hour))
		alone := func(_ *nsselector.Options, o *ctrl.Options) { o.LeaderElection = false }
		s, other := newScene(ctx), newScene(ctx)
		b := s.newBackups(ctx)
		runAndStop := func(o *operator) {
			Eventually(b.startOn(o, clock).Status).Should(HaveField("State", timers.StateActive))
			Expect(o.stop()).To(Succeed())
		}
		runAndStop(s.newOperator("first", 0, alone))
		clock.Step(24 * time.Hour)
		runAndStop(other.newOperator("other", 0, alone))
		b.permit(backedUp)
		b.startOn(s.newOperator("again", 0, alone), clock)
		Eventually(b.counts).Should(HaveLen(backedUp))
	})
})

var _ = Describe("OnDelete", func() {
	It("runs in a namespace that is being deleted", func(ctx SpecContext) {
		s := newScene(ctx)
		var cleaned diary
		o := s.newOperator("only", 0)
		o.addTimer(func(context.Context, *testapi.Widget) error { return nil }, withFinalizer, func(o *timers.Options[*testapi.Widget]) {
			o.OnDelete = func(_ context.Context, widget *testapi.Widget) error {
				cleaned.add(widget.Name)
				return nil
			}
		})
		o.start()
		Eventually(s.stored).WithContext(ctx).Should(HaveField("Finalizers", HaveLen(1)))
		Expect(admin.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.widget.Namespace}})).To(Succeed())
		Eventually(func() error {
			_, err := s.stored(ctx)
			return err
		}).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
		Expect(cleaned.read()).To(ConsistOf(s.widget.Name))
	})
})

var _ = Describe("OnDelete in a dormant namespace", func() {
	It("runs for an object whose deletion the cache shows only after the deselection", func(ctx SpecContext) {
		s := newScene(ctx)
		var cleaned diary
		o := s.newOperator("only", 0)
		o.addTimer(func(context.Context, *testapi.Widget) error { return nil }, withFinalizer, func(opts *timers.Options[*testapi.Widget]) {
			opts.OnDelete = func(_ context.Context, widget *testapi.Widget) error {
				cleaned.add(widget.Name)
				return nil
			}
		})
		o.start()
		Eventually(s.stored).WithContext(ctx).Should(HaveField("Finalizers", HaveLen(1)))
		lag := o.proxy.Lag(tenuretest.Match{Verbs: []string{"watch"}, Path: "/widgets"}, 3*time.Second)
		Expect(admin.Delete(ctx, s.widget)).To(Succeed())
		s.label(ctx, "nobody")
		Eventually(func() error {
			_, err := s.stored(ctx)
			return err
		}).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
		Expect(cleaned.read()).To(ConsistOf(s.widget.Name))
		Expect(lag.Hits()).NotTo(BeZero())
	})

	It("finds the live objects there in a List across namespaces", func(ctx SpecContext) {
		s := newScene(ctx)
		s.widget.Finalizers = []string{"example.com/other"}
		Expect(admin.Update(ctx, s.widget)).To(Succeed())
		Expect(admin.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: "child"}})).To(Succeed())
		var listed diary
		dormant := make(chan struct{})
		o := s.newOperator("only", 0)
		o.addTimer(func(context.Context, *testapi.Widget) error { return nil }, withFinalizer, func(opts *timers.Options[*testapi.Widget]) {
			opts.OnDelete = func(ctx context.Context, _ *testapi.Widget) error {
				channels.WaitFor(ctx, dormant, nil)
				var widgets testapi.WidgetList
				err := o.GetClient().List(ctx, &widgets)
				listed.add(fmt.Sprint(len(widgets.Items), " ", err))
				return nil
			}
		})
		o.start()
		Eventually(s.stored).WithContext(ctx).Should(HaveField("Finalizers", HaveLen(2)))
		Expect(admin.Delete(ctx, s.widget)).To(Succeed())
		s.label(ctx, "nobody")
		Eventually(o.namespaces.Selected).WithArguments(s.widget.Namespace).Should(BeFalse())
		close(dormant)
		Eventually(listed.read).Should(HaveExactElements("2 <nil>"))
	})
})

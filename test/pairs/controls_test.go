package pairs

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("A timer under shards", func() {
	It("repeats no slot and no request, and keeps a pause, while shards move to a replica whose watch lags", func(ctx SpecContext) {
		s := newScene(ctx)
		s.shards = 4
		names := []string{s.widget.Name}
		for i := range 15 {
			names = append(names, fmt.Sprint("w", i))
			Expect(admin.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: names[i+1]}})).To(Succeed())
		}
		annotate := func(name, key, value string) {
			patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value))
			Expect(admin.Patch(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: name}}, patch)).To(Succeed())
		}
		annotate(s.widget.Name, timers.PausedAnnotation, "true")

		var mu sync.Mutex
		runs, want := map[string]int{}, map[string]int{}
		ran := func() map[string]int {
			mu.Lock()
			defer mu.Unlock()
			return maps.Clone(runs)
		}
		start := func(o *operator) *timers.Timer[*testapi.Widget] {
			timer := must(timers.New(o, &testapi.Widget{}, func(ctx context.Context, widget *testapi.Widget) error {
				run := timers.RunFrom(ctx)
				if run.Request == "" {
					widget.Status.LastRun = &metav1.MicroTime{Time: run.Scheduled}
				}
				mu.Lock()
				defer mu.Unlock()
				runs[widget.Name+" "+run.Request]++
				return nil
			}, timers.Options[*testapi.Widget]{
				Name: "pair", Schedule: timers.Every(time.Hour), PatchStatus: true, Controls: true, Grace: patience,
				LastRun: func(widget *testapi.Widget) time.Time {
					return ptr.Deref(widget.Status.LastRun, metav1.MicroTime{}).Time
				},
			}))
			Expect(o.Add(timer)).To(Succeed())
			o.start()
			return timer
		}
		request := func(value string) {
			GinkgoHelper()
			for _, name := range names {
				annotate(name, timers.RunNowAnnotation, value)
				want[name+" "+value] = 1
			}
			Eventually(ran).Should(Equal(want))
		}

		first, second := s.newOperator("first", 0), s.newOperator("second", 0)
		start(first)
		for _, name := range names[1:] {
			want[name+" "] = 1
		}
		Eventually(ran).Should(Equal(want))
		lag := second.proxy.Lag(tenuretest.Match{Verbs: []string{"watch"}, Path: "/widgets"}, time.Second)
		timer := start(second)
		request("1")
		Eventually(timer.Status).Should(HaveField("Tasks", BeNumerically(">", 0)))
		request("2")
		Expect(first.stop()).To(Succeed())
		Eventually(timer.Status).Should(And(HaveField("Tasks", len(names)), HaveField("Paused", 1)))
		request("3")
		Expect(second.stop()).To(Succeed())
		Expect(ran()).To(Equal(want))
		Expect(lag.Hits()).NotTo(BeZero())
	})
})

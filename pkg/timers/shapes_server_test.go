package timers_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("A status of an awkward shape", func() {
	var s *site
	BeforeEach(func() { s = newSite(mayWriteAnyKind) })

	// written waits for so many runs and their writes, and returns the stored status of the Gizmo "a".
	written := func(timer *timers.Timer[*gizmo], runs int) string {
		GinkgoHelper()
		Eventually(s.metric).WithArguments("runs_total").Should(BeEquivalentTo(runs))
		Eventually(timer.Status).Should(HaveField("PendingWrites", 0))
		Expect(timer.Status().LastError).To(Succeed())
		return storedStatus(named(s, "Gizmo", "a"))()
	}

	It("gets a null where the schema requires one", func() {
		s.createGizmo("a", `{phase: Up, current: {name: a, ended: "2020-01-01T00:00:00Z"}}`)
		timer := startDaily(s, &gizmo{}, func(obj *gizmo) {
			obj.Status.Current.Ended = metav1.Time{}
			obj.Status.Checks = []gizmoCheck{{Name: "b", Kind: "Ping"}}
		})
		Expect(written(timer, 1)).To(MatchYAML(`{phase: Up, current: {name: a, kind: Probe, ended: null}, checks: [{name: b, kind: Ping, ended: null}]}`))
	})

	It("is not reported because the server fills in a reference's kind", func() {
		s.createGizmo("a", `{phase: Up}`)
		timer := startDaily(s, &gizmo{}, func(obj *gizmo) { obj.Status.Checks = []gizmoCheck{{Name: "b", Ended: metav1.Unix(0, 0)}} })
		Expect(written(timer, 1)).To(ContainSubstring("kind: Probe"))
	})

	It("is merged by its keys with no schema, and no managed fields in the cache", func() {
		s.newManager(func(o *manager.Options) { o.Cache.DefaultTransform = cache.TransformStripManagedFields() })
		fault := s.proxy.Fail(schemaReads, http.StatusForbidden)
		obj := s.createGizmo("a", `{phase: Up, ports: [{port: 53}]}`)
		timer := must(timers.New(s.mgr, &gizmo{}, func(ctx context.Context, own *gizmo) error {
			defer GinkgoRecover()
			patchStatus(obj, `{ports: [{port: 53, theirs: b}]}`)
			Eventually(func() []gizmoPort { return timers.Latest(ctx, own).Status.Ports }).Should(ConsistOf(HaveField("Theirs", "b")))
			own.Status.Ports[0].Ours = "a"
			return nil
		}, timers.Options[*gizmo]{Name: s.name, Schedule: timers.Every(day), PatchStatus: true, DisableEvents: true}))
		s.start(timer)
		Expect(written(timer, 1)).To(MatchYAML(`{phase: Up, ports: [{port: 53, protocol: TCP, ours: a, theirs: b}]}`))
		Expect(fault.Hits()).NotTo(BeZero())
	})

	It("lands in a list whose other entry changes faster than the server answers", func(ctx context.Context) {
		obj := s.createGizmo("a", `{phase: Up, ports: [{port: 53, theirs: "0"}]}`)
		slow := s.proxy.Delay(statusWrites, 4*tick)
		busy, stop := context.WithTimeout(ctx, time.Minute)
		stopped := make(chan struct{})
		defer func() { stop(); <-stopped }()
		go func() {
			defer close(stopped)
			for i := 1; busy.Err() == nil; i++ {
				patch := fmt.Appendf(nil, `[{"op":"replace","path":"/status/ports/0/theirs","value":"%d"}]`, i)
				_ = cluster.Client().Status().Patch(busy, copyByJSON(obj), client.RawPatch(types.JSONPatchType, patch)) // the result is checked below
				time.Sleep(tick / 2)
			}
		}()

		timer := startDaily(s, &gizmo{}, func(obj *gizmo) {
			obj.Status.Count++
			switch obj.Status.Count {
			case 1:
				obj.Status.Ports = append(obj.Status.Ports, gizmoPort{Port: 80})
			case 2:
				obj.Status.Ports[1].Ours = "a"
			default:
				obj.Status.Ports = obj.Status.Ports[:1]
			}
		})
		for run, want := range []OmegaMatcher{ContainSubstring("port: 80"), ContainSubstring("ours: a"), Not(ContainSubstring("port: 80"))} {
			if run > 0 {
				Expect(timer.RunNow(s.key("a"))).To(Succeed())
			}
			Expect(written(timer, run+1)).To(want)
		}
		Expect(reread(obj)().Status.Ports).To(ConsistOf(HaveField("Theirs", Not(Equal("0")))))
		Expect(slow.Hits()).To(BeNumerically("<=", 6))
	})
})

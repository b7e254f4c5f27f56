package peering_test

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/versions"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// switchboard sends each request to the server that it was last pointed at.
type switchboard struct{ to atomic.Pointer[line] }

type line struct {
	server    *url.URL
	transport http.RoundTripper
}

func (s *switchboard) point(cfg *rest.Config) {
	s.to.Store(&line{must(url.Parse(cfg.Host)), must(rest.TransportFor(cfg))})
}

func (s *switchboard) RoundTrip(r *http.Request) (*http.Response, error) {
	to := s.to.Load()
	r = r.Clone(r.Context())
	r.URL.Scheme, r.URL.Host, r.Host = to.server.Scheme, to.server.Host, ""
	return to.transport.RoundTrip(r)
}

var _ = Describe("After etcd is restored", func() {
	// A second control plane, which has seen fewer writes, plays the restored one.
	It("a standby takes the lock, and begins its term with a cache of the restored state", Label("slow"), func(ctx SpecContext) {
		restored := tenuretest.New(GinkgoT(), tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()})
		form := &corev1.ConfigMap{}
		for _, name := range []string{"the stock cache", "the namespace cache"} {
			By(name)
			a := newArena(ctx)
			Expect(a.user.Grant(ctx, a.grant(configMapRule))).To(Succeed())
			Expect(restored.Client().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.key.Namespace}})).To(Succeed())
			user := must(restored.NewUser(ctx, "operator", a.grant(leaseRule, eventRule, widgetRule, configMapRule)))
			Expect(restored.Client().Create(ctx, a.widget("w"))).To(Succeed())
			kept := a.configMap("old", "restored")
			Expect(restored.Client().Create(ctx, kept)).To(Succeed())

			a.createWidget(ctx, "w")
			lost := a.configMap("old", "lost")
			Expect(cluster.Client().Create(ctx, lost)).To(Succeed())
			free := (&election.Lock{Duration: shortLease}).Encode(a.key, nil, metav1.Now().Time)
			Expect(restored.Client().Create(ctx, free)).To(Succeed())
			for margin := 0; margin < 100; {
				lost.Labels["previous"] = lost.ResourceVersion
				Expect(cluster.Client().Update(ctx, lost)).To(Succeed())
				if versions.IsOlder(free.ResourceVersion, lost.ResourceVersion) {
					margin++
				}
			}

			holder := a.lead("holder", short)
			before, after := must(cluster.NewProxy(a.user.Config())), must(restored.NewProxy(user.Config()))
			DeferCleanup(before.Close)
			DeferCleanup(after.Close)
			var board switchboard
			board.point(before.Config())
			first := make(chan string, 1)
			next := a.standBy("next", short, caches[name], func(r *replica) {
				r.cfg = &rest.Config{Host: before.Config().Host, Transport: &board}
				r.setup = func(mgr *peering.Manager) { must(mgr.GetCache().GetInformer(context.Background(), form)) }
				r.onReconcile = func(ctx context.Context) {
					select {
					case first <- a.cachedValue(ctx, r.mgr, form, "old"):
					default:
					}
				}
			})
			Eventually(a.cachedValue).WithArguments(ctx, next.mgr, form, "old").Should(Equal("lost"))

			// The open watches stay open and silent, as those from a lost version do.
			before.Stall(tenuretest.Match{Verbs: []string{"watch"}})
			before.Stall(onLeases())
			Expect(holder.stop()).To(Succeed())
			board.point(after.Config())
			Eventually(first).Should(Receive(Equal("restored")))
			Expect(next.stop()).To(Succeed())
		}
	})
})

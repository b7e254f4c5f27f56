package nsselector_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// laggingServer answers a list that accepts any version with the state at the time of its making.
type laggingServer struct {
	version string
	stale   atomic.Int32
}

func newLaggingServer() *laggingServer {
	GinkgoHelper()
	now := &testapi.GadgetList{} // The server does not cache this kind, so its version is etcd's.
	Expect(admin.List(ctx, now, client.Limit(1))).To(Succeed())
	return &laggingServer{version: now.ResourceVersion}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (l *laggingServer) serve(cfg *rest.Config) *rest.Config {
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if query := r.URL.Query(); query.Get("resourceVersion") == "0" && !query.Has("watch") {
				l.stale.Add(1)
				query.Set("resourceVersion", l.version)
				query.Set("resourceVersionMatch", "Exact")
				r = r.Clone(r.Context())
				r.URL.RawQuery = query.Encode()
			}
			return next.RoundTrip(r)
		})
	})
	return cfg
}

var _ = inBothModes("Against an API server that lags", func() {
	It("announces no object that was deleted before the start, as a stock cache does not", Label(newServer), func() {
		name := newNamespace()
		deleted := newWidget(name, "deleted")
		newWidget(name, "kept")
		server := newLaggingServer()
		Expect(admin.Delete(ctx, deleted)).To(Succeed())

		var stale testapi.WidgetList
		direct := must(client.New(server.serve(everywhere.Config()), client.Options{Scheme: scheme}))
		Expect(direct.List(ctx, &stale, client.InNamespace(name), anyVersion())).To(Succeed())
		Expect(stale.Items).To(HaveLen(2), "the server should lag")

		options := testkit.ManagerOptions(scheme)
		options.Cache.DefaultNamespaces = map[string]cache.Config{name: {}}
		stock := must(manager.New(server.serve(everywhere.Config()), options))
		for _, op := range []*operator{
			{mgr: stock, cache: stock.GetCache()},
			newOperator(server.serve(everywhere.Config()), nsselector.Options{Labels: inGroup()}),
		} {
			heard := op.listen(deleted)
			op.start()
			Eventually(heard.all).Should(ContainElement("add kept"))
			Consistently(heard.all).Should(HaveLen(1))
		}
	})

	itFallsBack("starts from the newest Namespaces, record and RoleBinding", func() {
		left, kept := newNamespace(), newNamespace()
		newWidget(left, "foreign")
		own := testkit.Rule(rbacv1.Resource("rolebindings"), "get", "list", "watch", "patch")
		own.ResourceNames = []string{"operator"}
		user := newUser(recordGrant(), tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{
			Namespace: kept, BindingName: "operator",
			Rules: append([]rbacv1.PolicyRule{own, testkit.Rule(corev1.Resource("namespaces"), "get")}, operatorRules...),
		})
		server := newLaggingServer()
		unlabel(left)

		op := newOperator(server.serve(user.Config()), nsselector.Options{Labels: inGroup(), Record: recordName(), Guard: "operator"})
		heard := op.listen(&testapi.Widget{})
		op.start()
		Eventually(finalizersOf(&rbacv1.RoleBinding{ObjectMeta: objectMeta(kept, "operator")})).Should(HaveLen(1))
		Expect(heard.all()).To(BeEmpty())
		Expect(server.stale.Load()).To(BeZero())
	})

	itPerNamespace("shares one consistent read among namespaces that start together, but not with a later list", func() {
		var names []string
		for i := range 40 {
			names = append(names, fmt.Sprint(group, i))
		}
		proxy, lists := proxyFor(newUser(tenuretest.Grant{Rules: operatorRules})), tenuretest.Match{Verbs: []string{"list"}, Path: "/widgets"}
		op := newOperator(proxy.Config(), nsselector.Options{Patterns: names, SyncTimeout: patient})
		op.listen(&testapi.Widget{})
		proxy.Delay(lists, 200*time.Millisecond)
		op.start()
		// A namespace that starts after the first 16 lists were sent may be among 16 more consistent ones.
		Expect(proxy.Count(tenuretest.Match{Verbs: lists.Verbs, Path: "resourceVersionMatch=NotOlderThan"})).To(BeNumerically(">=", 40-2*16))

		later := newUnselectedNamespace()
		Expect(op.Select([]string{later}, nil)).To(Succeed())
		Eventually(open(proxy, widgetsIn(later, "watch"))).Should(Equal(1))
		proxy.Fail(tenuretest.Match{Verbs: []string{"watch"}, Path: "/widgets", Times: 1}, http.StatusGone)
		proxy.Cut(widgetsIn(later, "watch")).Heal()
		Eventually(proxy.Requests).WithArguments(widgetsIn(later, "list")).Should(HaveLen(2))
		Expect(proxy.Requests(widgetsIn(later, "list"))).NotTo(ContainElement(HaveField("Path", ContainSubstring("resourceVersion"))))
	})
})

func anyVersion() client.ListOption {
	return &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
}

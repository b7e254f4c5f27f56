package nsselector_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// replica is an operator whose cache a tracker follows, as under peering.
type replica struct {
	*operator
	tracker *catchup.Tracker
	heard   *reasons
	lists   atomic.Int32
}

func newReplica(cfg *rest.Config, opts nsselector.Options) *replica {
	GinkgoHelper()
	selector, options := newSelector(opts), testkit.ManagerOptions(scheme)
	options.NewCache = selector.NewCache
	tracker := catchup.Install(&options)
	mgr := must(manager.New(cfg, options))
	r := &replica{operator: &operator{Selector: selector, mgr: mgr, cache: mgr.GetCache()}, tracker: tracker}
	r.heard = r.listenForReasons()
	r.start()
	return r
}

func (r *replica) catchUp(patience time.Duration) <-chan error {
	waiting, cancel := context.WithCancel(ctx)
	DeferCleanup(cancel)
	return inBackground(func() error {
		return r.tracker.Wait(waiting, catchup.WaitOptions{
			Patience: patience, OnProgress: func(catchup.Progress) {}, OnList: func(error) { r.lists.Add(1) },
		})
	})
}

var _ = inBothModes("A new term", func() {
	var (
		name           string
		proxy          *tenuretest.Proxy
		opts           nsselector.Options
		namespaceWatch = tenuretest.Match{Verbs: []string{"watch"}, Path: "/api/v1/namespaces?"}
	)
	BeforeEach(func() {
		name, proxy, opts = newNamespace(), proxyFor(everywhere), nsselector.Options{Labels: inGroup(), SyncTimeout: patient}
	})
	stallOpen := func(watch tenuretest.Match) *tenuretest.Fault {
		GinkgoHelper()
		Eventually(proxy.Answered).WithArguments(watch, http.StatusOK).Should(Equal(1))
		return proxy.Stall(watch)
	}

	It("waits for a watch that is behind", func() {
		deleted := newWidget(name, "deleted")
		holder, standby := newReplica(everywhere.Config(), opts), newReplica(proxy.Config(), opts)
		lag := stallOpen(widgetsIn(name, "watch"))
		newWidget(name, "created")
		Expect(admin.Delete(ctx, deleted)).To(Succeed())
		Eventually(holder.list).Should(ConsistOf("created"))

		done := standby.catchUp(patient)
		Consistently(done).ShouldNot(Receive())
		Expect(standby.list()).To(ConsistOf("deleted"))
		lag.Heal()
		Eventually(done).Should(Receive(Succeed()))
		Expect(standby.list()).To(ConsistOf("created"))
	})

	It("keeps its stores if it has seen everything", func() {
		standby := newReplica(proxy.Config(), opts)
		kept := newWidget(name, "a", cleanupFinalizer)
		Eventually(standby.list).Should(HaveLen(1))
		stored := func() *testapi.Widget {
			var list testapi.WidgetList
			Expect(standby.cache.List(ctx, &list, client.UnsafeDisableDeepCopy)).To(Succeed())
			return &list.Items[0]
		}
		before := stored()
		Expect(before.UID).To(Equal(kept.UID))
		Eventually(standby.catchUp(patient)).Should(Receive(Succeed()))
		Expect(&stored().Finalizers[0]).To(BeIdenticalTo(&before.Finalizers[0]))
		Consistently(standby.heard.all).Should(ConsistOf("add a"))
	})

	itPerNamespace("shares one consistent read among the namespaces of a kind", func() {
		opts.Labels = nil
		for i := range 100 {
			opts.Patterns = append(opts.Patterns, fmt.Sprint(group, i))
		}
		proxy = proxyFor(newUser(tenuretest.Grant{Rules: operatorRules}))
		standby, lists := newReplica(proxy.Config(), opts), tenuretest.Match{Verbs: []string{"list"}, Path: "/widgets"}
		shared := tenuretest.Match{Verbs: lists.Verbs, Path: "NotOlderThan"}
		before := proxy.Count(shared)
		Eventually(standby.catchUp(patient)).Should(Receive(Succeed()))
		Expect(proxy.Count(lists)).To(Equal(200))
		Expect(proxy.Count(shared) - before).To(BeNumerically(">=", 100-16))
	}, newServer)

	It("knows the newest selection", func() {
		standby := newReplica(proxy.Config(), opts)
		lag := stallOpen(namespaceWatch)
		unlabel(name)
		joined := newNamespace()
		newWidget(joined, "a")

		done := standby.catchUp(patient)
		Consistently(done).ShouldNot(Receive())
		lag.Heal()
		Eventually(done).Should(Receive(Succeed()))
		Expect(standby.Namespaces()).To(ConsistOf(joined))
		Expect(standby.list()).To(ConsistOf("a"))
	})

	It("waits for a cluster-scoped kind too", func() {
		opts.Patterns, opts.Labels = []string{name}, nil
		nodes := testkit.Rule(corev1.Resource("nodes"), "list", "watch")
		proxy = proxyFor(newUser(tenuretest.Grant{Rules: append(operatorRules[:1:1], nodes)}))
		standby := newReplica(proxy.Config(), opts)
		must(standby.cache.GetInformer(ctx, &corev1.Node{}))
		lag := stallOpen(tenuretest.Match{Verbs: []string{"watch"}, Path: "/nodes"})
		node := &corev1.Node{ObjectMeta: objectMeta("", group)}
		Expect(admin.Create(ctx, node)).To(Succeed())

		done := standby.catchUp(patient)
		Consistently(done).ShouldNot(Receive())
		lag.Heal()
		Eventually(done).Should(Receive(Succeed()))
		Expect(standby.cache.Get(ctx, client.ObjectKeyFromObject(node), node)).To(Succeed())
	})

	It("replaces a watch that is dead", func() {
		standby, watch := newReplica(proxy.Config(), opts), widgetsIn(name, "watch")
		watch.Times = 1
		stallOpen(watch)
		newWidget(name, "a")
		Eventually(standby.catchUp(3 * time.Second)).Should(Receive(Succeed()))
		Expect(standby.list()).To(ConsistOf("a"))
		Expect(proxy.Count(watch)).To(BeElementOf(2, 3), "one that asks for a bookmark, and perhaps one from the list's version")
	})

	itFallsBack("begins without the namespaces that are refused or hang, and serves nothing stale of them", func() {
		neverAllowed, revoked, hangs := newNamespace(), newNamespace(), newNamespace()
		newWidget(name, "a")
		inRevoked, inHanging := newWidget(revoked, "b"), newWidget(hangs, "c")
		rightsIn := func(namespace string) tenuretest.Grant {
			return tenuretest.Grant{Namespace: namespace, Rules: operatorRules}
		}
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, rightsIn(name), rightsIn(revoked), rightsIn(hangs))
		proxy = proxyFor(user)
		standby := newReplica(proxy.Config(), opts)
		Expect(standby.list(nsselector.AllowPartial())).To(HaveLen(3))
		Expect(user.Revoke(ctx, rightsIn(revoked))).To(Succeed())
		hang := proxy.Stall(widgetsIn(hangs))
		Expect(admin.Delete(ctx, inHanging)).To(Succeed())

		Eventually(standby.catchUp(2 * time.Second)).Should(Receive(Succeed()))
		Expect(standby.list(nsselector.AllowPartial())).To(ConsistOf("a"))
		Expect(standby.get(inRevoked)).To(Satisfy(apierrors.IsForbidden))
		Expect(standby.Namespaces()).To(ConsistOf(name, neverAllowed, revoked, hangs))
		Expect(standby.ready()).To(Succeed())
		Eventually(standby.heard.all).Should(ConsistOf("add a", "add b", "add c", "left CacheStopped", "left CacheStopped"))

		hang.Heal()
		Expect(standby.get(inHanging)).To(Satisfy(apierrors.IsNotFound))
		Expect(user.Grant(ctx, rightsIn(revoked))).To(Succeed())
		Eventually(standby.get).WithArguments(inRevoked).Should(Succeed())
	})

	It("does not wait for a first list, and discards one that was sent before it", func() {
		joins := newUnselectedNamespace()
		deleted := newWidget(joins, "deleted")
		newWidget(joins, "kept")
		answered, deliver := make(chan struct{}, 10), make(chan struct{})
		slowReplies, ofJoins := everywhere.Config(), widgetsIn(joins).Path
		slowReplies.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripFunc(func(r *http.Request) (*http.Response, error) {
				response, err := next.RoundTrip(r)
				if strings.Contains(r.URL.Path, ofJoins) {
					answered <- struct{}{}
					until(deliver)(r.Context())
				}
				return response, err
			})
		})
		standby := newReplica(slowReplies, opts)
		label(joins)
		Eventually(answered).Should(Receive())
		Expect(admin.Delete(ctx, deleted)).To(Succeed())

		Eventually(standby.catchUp(patient)).Should(Receive(Succeed()))
		close(deliver)
		Eventually(standby.heard.all).Should(ContainElement("add kept"))
		Expect(standby.heard.all()).To(HaveLen(1))
	})

	itFallsBack("begins when a selection of names has lost the permission to list Namespaces", func() {
		opts.Patterns, opts.Labels = []string{name}, nil
		user := newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: name, Rules: operatorRules})
		standby := newReplica(user.Config(), opts)
		Expect(user.Revoke(ctx, tenuretest.Grant{Rules: namespaceRules})).To(Succeed())
		Eventually(standby.catchUp(patient)).Should(Receive(Succeed()))
	})

	It("announces every object to a controller again, except those that a drain hides", func() {
		draining := newNamespace()
		newWidget(name, "a")
		newWidget(draining, "held", cleanupFinalizer)
		opts.Hold = widgetHold
		standby := newReplica(everywhere.Config(), opts)
		var announce func() []client.Object
		var unfollowed atomic.Bool
		standby.tracker.Intercept(func(own toolscache.ResourceEventHandler, objects func() []client.Object) (toolscache.ResourceEventHandler, func()) {
			announce = objects
			return own, func() { unfollowed.Store(true) }
		})
		var created journal
		must(must(standby.cache.GetInformer(ctx, &testapi.Widget{})).AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(obj any) { created.add(obj.(client.Object).GetName()) },
		}))
		Eventually(created.all).Should(HaveLen(2))

		unlabel(draining)
		Eventually(standby.Selected).WithArguments(draining).Should(BeFalse())
		newWidget(draining, "hidden")
		Eventually(standby.list).Should(HaveLen(3))
		Expect(announce()).To(ConsistOf(HaveField("Name", "a"), HaveField("Name", "held")))

		Expect(standby.cache.RemoveInformer(ctx, &testapi.Widget{})).To(Succeed())
		Expect(unfollowed.Load()).To(BeTrue())
	})

	It("sees into a cache that the adopter has wrapped", func() {
		selector, options := newSelector(opts), testkit.ManagerOptions(scheme)
		options.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
			inner, err := selector.NewCache(cfg, opts)
			return struct{ cache.Cache }{inner}, err
		}
		tracker := catchup.Install(&options)
		mgr := must(manager.New(everywhere.Config(), options))
		Expect(tracker.CheckCache(ctx, mgr.GetCache())).To(Succeed())
		Expect(tracker.CheckKind(&testapi.Widget{})).To(Succeed())
	})

	itPerNamespace("does not make an adopter's own NewInformer acceptable", func() {
		options := testkit.ManagerOptions(scheme)
		options.NewCache, options.Cache.NewInformer = must(nsselector.New(opts)).NewCache, toolscache.NewSharedIndexInformer
		catchup.Install(&options)
		Expect(manager.New(everywhere.Config(), options)).Error().To(MatchError(ContainSubstring("NewInformer")))
	})
})

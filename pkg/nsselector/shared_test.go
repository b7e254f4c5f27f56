package nsselector_test

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var (
	anyNamespacesWidgets = tenuretest.Match{Path: "/namespaces/"}
	clusterWide          = tenuretest.Grant{Rules: operatorRules}
)

// inServersCache returns the Widgets that a join's list would show. The cache may be a moment behind a write.
func inServersCache(namespace string) (widgets []string, err error) {
	var cached testapi.WidgetList
	err = admin.List(ctx, &cached, client.InNamespace(namespace), anyVersion())
	for _, each := range cached.Items {
		widgets = append(widgets, describe(&each))
	}
	return widgets, err
}

var _ = Describe("A namespace that joins a shared watch", func() {
	var (
		resident, joins string
		proxy           *tenuretest.Proxy
		op              *operator
		heard           *events
	)
	BeforeEach(func() {
		watchMode = nsselector.WatchShared
		resident, joins, proxy = newNamespace(), newUnselectedNamespace(), proxyFor(everywhere)
		op = newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: patient})
		heard = op.listen(&testapi.Widget{})
		op.start()
		Eventually(proxy.Answered).WithArguments(allWidgets("watch"), http.StatusOK).Should(Equal(1))
	})

	It("costs one list of itself, which does not wait for etcd", func() {
		newWidget(joins, "a")
		newWidget(resident, "seen")
		Eventually(heard.all).Should(ConsistOf("add seen"))
		label(joins)
		Eventually(heard.all).Should(HaveExactElements("add seen", "add a"))
		Expect(proxy.Requests(widgetsIn(joins))).To(ConsistOf(HaveField("Path", ContainSubstring("resourceVersionMatch=NotOlderThan"))))
		Expect(proxy.Count(allWidgets("watch"))).To(Equal(1))
		Expect(testkit.Metric("tenure_nsselector_watches")).To(Equal(1.0))
	})

	It("loses nothing that the watch brings while its list is on the way", func() {
		edited, deleted := newWidget(joins, "edited"), newWidget(joins, "deleted")
		newWidget(resident, "before")
		Eventually(heard.all).Should(HaveLen(1))
		slow := proxy.DelayReply(widgetsIn(joins), 3*time.Second)
		label(joins)
		Eventually(slow.Hits).Should(Equal(1))
		time.Sleep(moment)
		setValue(edited, "new")
		Expect(admin.Delete(ctx, deleted)).To(Succeed())
		newWidget(joins, "created")
		Eventually(op.list).WithArguments(client.InNamespace(joins)).Should(ConsistOf("edited", "created"))
		Eventually(heard.all).Should(ContainElement(HaveSuffix("edited=new")))
	})

	It("is not taken back by a watch that is behind its list", func() {
		lag := proxy.Stall(allWidgets("watch"))
		widget := newWidget(joins, "a")
		setValue(widget, "old")
		Expect(admin.Delete(ctx, newWidget(joins, "fleeting"))).To(Succeed())
		setValue(widget, "new")
		Eventually(inServersCache).WithArguments(joins).Should(ConsistOf("a=new"))
		label(joins)
		Eventually(heard.all).Should(ConsistOf("add a=new"))

		lag.Heal()
		newWidget(joins, "last")
		Eventually(heard.all).Should(HaveExactElements("add a=new", "add last"))
	})

	It("begins from a consistent list if it joins only to drain", func() {
		Expect(everywhere.Grant(ctx, recordGrant())).To(Succeed())
		lagging := proxyFor(everywhere)
		draining := newOperator(lagging.Config(), nsselector.Options{Labels: inGroup(), Hold: widgetHold, Record: recordName()})
		announced := draining.listen(&testapi.Widget{})
		draining.start()
		Eventually(recordText).Should(ContainSubstring(resident))
		lagging.Stall(allWidgets("watch"))
		newWidget(joins, "held", cleanupFinalizer)
		patch(&corev1.ConfigMap{ObjectMeta: objectMeta("default", group)}, `{"data":{"namespaces.json":%q}}`, `{"version":1,"namespaces":{"`+joins+`":""}}`)
		Eventually(announced.all).Should(ConsistOf("add held"))
		Expect(lagging.Count(tenuretest.Match{Path: "NotOlderThan"})).To(BeZero())
	})

	It("fails alone, and is retried with a consistent list", func() {
		widget := newWidget(joins, "a")
		failure := proxy.Fail(widgetsIn(joins), http.StatusInternalServerError)
		label(joins)
		Eventually(op.statusOf(joins)).Should(beIn(nsselector.StateDegraded, nsselector.ReasonUnavailable))
		Expect(op.get(widget)).To(And(HaveOccurred(), Not(Satisfy(apierrors.IsNotFound))))
		Expect(op.statusOf(resident)()).To(beActive())
		failure.Heal()
		Eventually(op.statusOf(joins)).Should(beActive())
		Expect(op.get(widget)).To(Succeed())
		Expect(proxy.Requests(widgetsIn(joins))[1].Path).NotTo(ContainSubstring("resourceVersion"))
	})
})

var _ = Describe("Without permission for the whole cluster", func() {
	var (
		name string
		user *tenuretest.User
	)
	BeforeEach(func() {
		name = newNamespace()
		user = newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: name, Rules: operatorRules})
	})

	It("WatchShared says what to grant, and recovers", func() {
		widget := newWidget(name, "a")
		op := newOperator(user.Config(), nsselector.Options{Labels: inGroup(), Watch: nsselector.WatchShared})
		op.listen(widget)
		op.start()
		advice := "in the whole cluster; grant both in a ClusterRole, or use WatchAuto"
		Expect(op.statusOf(name)()).To(And(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden), failWith(advice)))
		Expect(op.get(widget)).To(Satisfy(apierrors.IsForbidden))
		Eventually(op.ready).Should(MatchError(ContainSubstring(advice)))
		later := newNamespace()
		Eventually(op.statusOf(later)).Should(failWith(advice))

		Expect(user.Grant(ctx, clusterWide)).To(Succeed())
		Eventually(op.Status).Should(HaveField("Namespaces", HaveEach(beActive())))
		Expect(op.get(widget)).To(Succeed())
	})

	It("WatchAuto chooses for each kind, and follows a grant and a revocation with no false event", func() {
		widget := newWidget(name, "a")
		Expect(user.Grant(ctx, tenuretest.Grant{Rules: operatorRules[1:]})).To(Succeed())
		proxy := proxyFor(user)
		var reported journal
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), Watch: nsselector.WatchAuto}, func(opts *cache.Options) {
			opts.DefaultWatchErrorHandler = func(_ context.Context, _ *toolscache.Reflector, err error) { reported.add(err.Error()) }
		})
		heard := op.listen(widget)
		op.listen(&testapi.Gadget{})
		op.start()
		watches := func() []int { return []int{proxy.Open(allWidgets("watch")), proxy.Open(widgetsIn(name, "watch"))} }
		Eventually(watches).Should(Equal([]int{0, 1}))
		Expect(proxy.Count(tenuretest.Match{Path: name + "/gadgets"})).To(BeZero())
		Expect(op.statusOf(name)()).To(beActive())
		Expect(reported.all()).To(BeEmpty())

		Expect(user.Grant(ctx, clusterWide)).To(Succeed())
		Eventually(watches).Should(Equal([]int{1, 0}))
		setValue(widget, "shared")
		Eventually(heard.all).Should(HaveLen(2))

		Expect(user.Revoke(ctx, clusterWide)).To(Succeed())
		proxy.Cut(allWidgets("watch")).Heal()
		setValue(widget, "alone")
		Eventually(watches).Should(Equal([]int{0, 1}))
		Eventually(heard.all).Should(HaveExactElements("add a", "update a=shared", "update a=alone"))
		Eventually(op.statusOf(name)).Should(beActive())
	})

	It("WatchAuto serves all namespaces one by one, or says that it cannot know them", func() {
		widget := newWidget(name, "a")
		everything := nsselector.Options{Patterns: []string{"*"}, Watch: nsselector.WatchAuto}
		Expect(newOperator(user.Config(), everything).start().get(widget)).To(Succeed())

		Expect(user.Revoke(ctx, tenuretest.Grant{Rules: namespaceRules})).To(Succeed())
		blind := newOperator(user.Config(), everything).start()
		explained := MatchError(ContainSubstring("either on this kind or on namespaces"))
		Expect(blind.get(widget)).To(And(explained, Not(Satisfy(apierrors.IsNotFound))))
		Expect(blind.list()).Error().To(And(explained, MatchError(nsselector.ErrIncomplete)))
		Eventually(blind.ready).Should(explained)

		Expect(user.Grant(ctx, clusterWide)).To(Succeed())
		Eventually(blind.get).WithArguments(widget).Should(Succeed())
		Eventually(blind.ready).Should(Succeed())
	})
})

var _ = DescribeTable("A selection of everything is served as by a stock cache", func(mode nsselector.WatchMode, seesNamespaces bool) {
	user := newUser(clusterWide)
	if seesNamespaces {
		user = everywhere
	}
	ours := map[string]string{"spec": group}
	create := func(namespace, name string) *testapi.Widget {
		widget := &testapi.Widget{ObjectMeta: objectMeta(namespace, name)}
		widget.Labels = ours
		Expect(admin.Create(ctx, widget)).To(Succeed())
		return widget
	}
	old, empty := create(newUnselectedNamespace(), "old"), newUnselectedNamespace()
	proxy, unsetVariable := proxyFor(user), ""
	op := newOperator(proxy.Config(), nsselector.Options{Patterns: []string{cmp.Or(unsetVariable, "*")}, Watch: mode}, func(opts *cache.Options) {
		opts.DefaultLabelSelector = labels.SelectorFromSet(ours)
	})
	heard := op.listen(old)
	objectEvents := func() []string { // Other specs delete namespaces.
		return slices.DeleteFunc(heard.all(), func(line string) bool { return line[:3] == "des" || line[:3] == "dro" })
	}
	op.start()
	Expect(op.list()).To(ConsistOf("old"))
	Eventually(op.ready).Should(Succeed())
	Expect(op.Status().LastError).To(Succeed())
	for _, name := range []string{empty, group + "-missing"} {
		Expect(op.get(&testapi.Widget{ObjectMeta: objectMeta(name, "a")})).To(And(Satisfy(apierrors.IsNotFound), Not(MatchError(nsselector.ErrNotSelected))))
		Expect(op.list(client.InNamespace(name))).To(BeEmpty())
		Expect(op.Selected(name)).To(BeTrue())
	}

	proxy.Stall(tenuretest.Match{Path: "/api/v1/namespaces?"})
	Expect(admin.Delete(ctx, create(newUnselectedNamespace(), "fleeting"))).To(Succeed())
	Eventually(objectEvents).Should(HaveExactElements("add old", "add fleeting", "delete fleeting"))
	Expect(proxy.Count(anyNamespacesWidgets)).To(BeZero())
	Expect(proxy.Count(allWidgets())).To(Equal(2), "one list and one watch")

	By("narrowing the selection, and widening it again")
	Expect(op.Select([]string{empty}, nil)).To(Succeed())
	Expect(op.get(old)).To(MatchError(nsselector.ErrNotSelected))
	create(newUnselectedNamespace(), "meanwhile")
	Expect(op.Select([]string{"*"}, nil)).To(Succeed())
	Expect(op.list()).To(ConsistOf("old", "meanwhile"))
},
	Entry("with WatchShared and no right to Namespaces", nsselector.WatchShared, false),
	Entry("with WatchAuto and no right to Namespaces", nsselector.WatchAuto, false),
	Entry("with WatchAuto and Namespaces that lag", nsselector.WatchAuto, true),
)

var _ = Describe("A new term with shared watches", func() {
	var opts nsselector.Options
	BeforeEach(func() {
		watchMode, opts = nsselector.WatchShared, nsselector.Options{Labels: inGroup(), SyncTimeout: patient}
	})

	It("checks all namespaces with one list", func() {
		for range 5 {
			newWidget(newNamespace(), "a")
		}
		standby := newReplica(everywhere.Config(), opts)
		Eventually(standby.catchUp(patient)).Should(Receive(Succeed()))
		Expect(standby.lists.Load()).To(BeEquivalentTo(2), "one of Widgets and one of Namespaces")
	})

	It("waits for a deletion that its predecessor saw only in the list of a joining namespace", func() {
		name := newUnselectedNamespace()
		deleted := newWidget(name, "deleted")
		ahead, behind := proxyFor(everywhere), proxyFor(everywhere)
		standby := newReplica(behind.Config(), nsselector.Options{Patterns: []string{name}})
		holder := newReplica(ahead.Config(), nsselector.Options{Patterns: []string{"none"}})
		for _, proxy := range []*tenuretest.Proxy{ahead, behind} {
			Eventually(proxy.Answered).WithArguments(allWidgets("watch"), http.StatusOK).Should(Equal(1))
		}
		ahead.Stall(allWidgets("watch"))
		newWidget(name, "kept")
		Eventually(standby.list).Should(HaveLen(2))
		lag := behind.Stall(allWidgets("watch"))
		Expect(admin.Delete(ctx, deleted)).To(Succeed())
		Eventually(inServersCache).WithArguments(name).Should(ConsistOf("kept"))
		Expect(holder.Select([]string{name}, nil)).To(Succeed())
		Expect(holder.list()).To(ConsistOf("kept"))

		done := standby.catchUp(patient)
		Consistently(done).ShouldNot(Receive())
		lag.Heal()
		Eventually(done).Should(Receive(Succeed()))
		Expect(standby.list()).To(ConsistOf("kept"))
	})

	It("waits for the first object of a namespace, if everything is selected", func() {
		proxy := proxyFor(newUser(clusterWide))
		standby := newReplica(proxy.Config(), nsselector.Options{Patterns: []string{"*"}})
		Eventually(proxy.Answered).WithArguments(allWidgets("watch"), http.StatusOK).Should(Equal(1))
		lag := proxy.Stall(allWidgets("watch"))
		widget := newWidget(newUnselectedNamespace(), "a")
		done := standby.catchUp(patient)
		Consistently(done).ShouldNot(Receive())
		lag.Heal()
		Eventually(done).Should(Receive(Succeed()))
		Expect(standby.get(widget)).To(Succeed())
	})
})

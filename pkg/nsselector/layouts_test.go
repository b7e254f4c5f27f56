package nsselector_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func widgetsAlsoIn(namespaces map[string]cache.Config) func(*cache.Options) {
	return func(opts *cache.Options) {
		namespaces[nsselector.SelectedNamespaces] = cache.Config{}
		opts.ByObject = map[client.Object]cache.ByObject{&testapi.Widget{}: {Namespaces: namespaces}}
	}
}

var _ = inBothModes("An operator that exists", func() {
	It("has a second cache with options of its own, which follows the same selection", func() {
		name, joins := newNamespace(), newUnselectedNamespace()
		newWidget(name, "plain")
		setHook(newWidget(name, "labelled"))
		setHook(newWidget(joins, "joined"))
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		second := &operator{cache: must(op.NewCache(op.mgr.GetConfig(), cache.Options{
			Scheme: scheme, DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"hook": group}),
		}))}
		Expect(op.mgr.Add(second.cache)).To(Succeed())
		heard := second.listen(&testapi.Widget{})
		op.start()
		Expect(op.list()).To(ConsistOf("plain", "labelled"))
		Expect(second.list()).To(ConsistOf("labelled"))

		label(joins)
		Eventually(heard.all).Should(ConsistOf("add labelled", "add joined"))
		unlabel(name)
		Eventually(second.list).Should(ConsistOf("joined"))
		Expect(op.list()).To(ConsistOf("joined"))
		Expect(op.stop()).To(Succeed())
		Expect(heard.all()).To(ContainElement("dropped " + joins))
	})

	It("caches one kind in the selection and in its own namespace", func() {
		own, name := newUnselectedNamespace(), newNamespace()
		config := newWidget(own, "config")
		newWidget(name, "tenant")
		newWidget(newUnselectedNamespace(), "foreign")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}, widgetsAlsoIn(map[string]cache.Config{own: {}})).start()
		Expect(op.get(config)).To(Succeed())
		Expect(op.list()).To(ConsistOf("config", "tenant"))
		Expect(op.Namespaces()).To(ConsistOf(name))
		Expect(op.cache.List(ctx, &testapi.GadgetList{}, client.InNamespace(own))).To(MatchError(nsselector.ErrNotSelected))

		heard := op.listen(config)
		label(own)
		Eventually(op.statusOf(own)).Should(beActive())
		unlabel(own)
		unlabel(name)
		Eventually(op.Namespaces).Should(BeEmpty())
		setValue(config, "edited")
		Eventually(heard.all).Should(ConsistOf("add config", "add tenant", "reselected "+own, "deselected "+own,
			"deselected "+name, "dropped "+name, "update config=edited"))
		Expect(op.list()).To(ConsistOf("config"))
	})

	It("runs timers in its own namespace only while that is selected", func() {
		own := newUnselectedNamespace()
		widget := newWidget(own, "a")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}, widgetsAlsoIn(map[string]cache.Config{own: {}}))
		var runs atomic.Int32
		Expect(op.mgr.Add(must(timers.New(op.mgr, widget, func(context.Context, *testapi.Widget) error {
			runs.Add(1)
			return nil
		}, timers.Options[*testapi.Widget]{Name: group, Schedule: timers.Every(time.Hour), Finalizer: cleanupFinalizer})))).To(Succeed())
		op.start()
		Consistently(runs.Load).Should(BeZero())
		label(own)
		Eventually(runs.Load).ShouldNot(BeZero())
		Expect(finalizersOf(widget)()).To(HaveLen(1))
		unlabel(own)
		Eventually(op.Namespaces).Should(BeEmpty())
		Eventually(finalizersOf(widget)).Should(BeEmpty()) // The Widget stays watched, so it holds no namespace.
	})

	DescribeTable("drains what it left in namespaces that its first selection leaves out", func(byNamespace bool) {
		const finalizer = "example.com/stranded-"
		stranded, idle, theirs := newUnselectedNamespace(), newUnselectedNamespace(), newUnselectedNamespace()
		held := newWidget(stranded, "held", finalizer+group)
		newWidget(idle, "plain", "example.com/foreign")
		newWidget(theirs, "theirs", finalizer+group)
		handOver(theirs)
		user := everywhere
		if byNamespace {
			watchMode = byMode(watchMode, nsselector.WatchAuto)
			user = newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: stranded, Rules: operatorRules})
		}
		op := newOperator(user.Config(), nsselector.Options{
			Labels: inGroup(), DrainStranded: true, HandOver: labels.SelectorFromSet(labels.Set{"group": "other"}),
			Hold: []nsselector.Hold{{Object: held, Finalizer: finalizer + group}},
		})
		heard := op.listen(held)
		op.start()
		Eventually(op.statusOf(stranded)).Should(And(beIn(nsselector.StateDraining, nsselector.ReasonDeselected), HaveField("HolderCount", 1)))
		Eventually(heard.all).Should(ConsistOf("add held"))
		Expect(op.Namespaces()).To(ConsistOf(stranded))
		release(held)
		Eventually(op.Namespaces).Should(BeEmpty())
	},
		Entry("with permissions in the whole cluster", false),
		Entry("with permissions by namespace", true),
	)
})

var _ = Describe("The cache's options", func() {
	It("may have a NewInformer with shared watches, whose informer holds what the cache does", func() {
		name, joins := newNamespace(), newUnselectedNamespace()
		deleted := newWidget(name, "deleted")
		newWidget(name, "kept")
		newWidget(joins, "joined")
		made, proxy := make(chan toolscache.SharedIndexInformer, 10), proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), Watch: nsselector.WatchAuto}, func(opts *cache.Options) {
			opts.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
				informer := toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
				made <- informer
				return informer
			}
		}).start()
		Expect(op.list()).To(HaveLen(2))
		var informer toolscache.SharedIndexInformer
		Eventually(made).Should(Receive(&informer))
		Eventually(informer.HasSynced).Should(BeTrue())
		Expect(informer.GetStore().ListKeys()).To(HaveLen(2))

		label(joins)
		Expect(admin.Delete(ctx, deleted)).To(Succeed())
		Eventually(informer.GetStore().ListKeys).Should(ConsistOf(name+"/kept", joins+"/joined"))
		unlabel(name)
		Eventually(informer.GetStore().ListKeys).Should(ConsistOf(joins + "/joined"))
		Expect(proxy.Count(allWidgets("watch"))).To(Equal(1))
		Expect(op.cache.RemoveInformer(ctx, deleted)).To(Succeed())
		Eventually(informer.IsStopped).Should(BeTrue())
	})

	DescribeTable("are refused if a namespace beside the selection", func(name string, config cache.Config, message string) {
		opts := cache.Options{Scheme: scheme}
		widgetsAlsoIn(map[string]cache.Config{name: config})(&opts)
		Expect(newSelector(nsselector.Options{Labels: inGroup()}).NewCache(everywhere.Config(), opts)).Error().To(MatchError(ContainSubstring(message)))
	},
		Entry("has no name", "", cache.Config{}, "use the name of a namespace"),
		Entry("has its own selector", "own", cache.Config{LabelSelector: labels.Everything()}, "set those fields in the ByObject"),
	)
})

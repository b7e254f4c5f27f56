package nsselector_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func metadataOf(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: testapi.GroupVersion.String(), Kind: kind}}
}

func widgetValue(obj client.Object) []string { return []string{obj.(*testapi.Widget).Spec.Value} }

var _ = inBothModes("The cache", func() {
	It("runs a controller with For, Owns, Watches and the source of states", func() {
		var reconciled, states journal
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		Expect(builder.ControllerManagedBy(op.mgr).For(&testapi.Widget{}).Owns(&testapi.Gadget{}, builder.OnlyMetadata).
			Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []reconcile.Request {
				if !strings.HasPrefix(obj.GetName(), group) {
					return nil
				}
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: "watched"}}}
			})).
			WatchesRawSource(op.Source(nil)).
			WatchesRawSource(op.Source(func(_ context.Context, status nsselector.NamespaceStatus) []reconcile.Request {
				states.add(fmt.Sprint(status.State, " ", status.Reason))
				return nil
			})).
			Complete(reconcile.Func(func(_ context.Context, request reconcile.Request) (reconcile.Result, error) {
				reconciled.add(request.Name)
				return reconcile.Result{}, nil
			}))).To(Succeed())
		op.start()
		name := newUnselectedNamespace()
		owner := newWidget(name, "owner")
		Eventually(reconciled.all).Should(ContainElement("watched"))
		Expect(reconciled.all()).NotTo(ContainElement("owner"))
		label(name)
		Eventually(reconciled.all).Should(ContainElements("owner", name))
		Eventually(op.statusOf(name)).Should(beActive())

		child := &testapi.Gadget{ObjectMeta: objectMeta(name, "child")}
		Expect(controllerutil.SetControllerReference(owner, child, scheme)).To(Succeed())
		reconciled.reset()
		Expect(admin.Create(ctx, child)).To(Succeed())
		Eventually(reconciled.all).Should(ContainElement("owner"))
		unlabel(name)
		Eventually(states.all).Should(HaveExactElements("Syncing Selected", "Active Selected", "Dropped Deselected"))
	})

	It("delivers the current state, with its indexes, when a namespace comes back", func() {
		name := newNamespace()
		widget := newWidget(name, "a")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		Expect(op.cache.IndexField(ctx, widget, "value", widgetValue)).To(Succeed())
		Expect(op.cache.IndexField(ctx, widget, "value", widgetValue)).To(MatchError(ContainSubstring("conflict")))
		heard := op.listen(widget)
		op.start()
		unlabel(name)
		Eventually(op.Namespaces).Should(BeEmpty())
		setValue(widget, "edited")
		label(name)

		Eventually(heard.all).Should(ContainElement(HaveSuffix("a=edited")))
		Expect(heard.all()[:3]).To(HaveExactElements("add a", "deselected "+name, "dropped "+name))
		Expect(op.list(client.MatchingFields{"value": "edited"})).To(ConsistOf("a"))
		Expect(op.list(client.MatchingFields{"value": ""}, client.InNamespace(name))).To(BeEmpty())
	})

	It("follows a selection that is replaced while it runs", func() {
		labelled, plain := newNamespace(), newUnselectedNamespace()
		op := newOperator(everywhere.Config(), nsselector.Options{Patterns: []string{group + "-absent"}, MatchAny: true}).start()
		Expect(op.list()).To(BeEmpty())
		Expect(op.Select([]string{plain}, inGroup())).To(Succeed())
		Eventually(op.Namespaces).Should(ConsistOf(labelled, plain))
		Expect(op.Select([]string{"Team"}, nil)).To(MatchError(ContainSubstring("lower case")))
		Expect(op.Namespaces()).To(HaveLen(2))
		Expect(op.Select([]string{group + "-*", "!" + plain}, nil)).To(Succeed())
		Expect(op.Namespaces()).To(ConsistOf(labelled))
	})

	DescribeTable("makes progress while handlers read and labels flap, and calls each from one goroutine", func(holds []nsselector.Hold) {
		names := []string{newNamespace(), newNamespace(), newNamespace(), newNamespace()}
		for _, name := range names {
			newWidget(name, "a")
		}
		var (
			op       = newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup(), Hold: holds, SyncTimeout: patient})
			failures journal
			sawLast  atomic.Int32
		)
		for range 3 {
			calls := 0 // Unguarded, for the race detector.
			must(must(op.cache.GetInformer(ctx, &testapi.Widget{})).AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(item any) {
				calls++
				widget := item.(*testapi.Widget)
				_, err := op.list()
				if got := op.get(widget); !errors.Is(got, nsselector.ErrNotSelected) {
					err = errors.Join(err, got)
				}
				if err = errors.Join(err, op.cache.List(ctx, &testapi.GadgetList{}), op.Status().LastError); err != nil {
					failures.add(err.Error())
				}
				if widget.Name == "last" {
					sawLast.Add(1)
				}
			}}))
		}
		op.start()
		for round := range 60 {
			name := names[round%len(names)]
			unlabel(name)
			if round%3 == 0 {
				Expect(op.Select([]string{"none"}, nil)).To(Succeed())
				Expect(op.Select(nil, inGroup())).To(Succeed())
			}
			label(name)
		}
		newWidget(names[0], "last")
		Eventually(sawLast.Load).Should(BeNumerically(">=", 3))
		Eventually(op.list).Should(HaveLen(5))
		Expect(failures.all()).To(BeEmpty())
	},
		Entry("between selected and dropped", nil),
		Entry("between selected and draining", widgetHold),
	)

	It("reports a handler as synced only once it has had every first object, and removes it", func() {
		newWidget(newNamespace(), "a")
		widget := newWidget(newNamespace(), "b")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}).start()
		informer := must(op.cache.GetInformerForKind(ctx, testapi.GroupVersion.WithKind("Widget")))
		Expect(informer.HasSyncedChecker().Done()).To(BeClosed())

		initial := make(chan bool)
		registration := must(informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
			AddFunc:    func(_ any, isInitial bool) { initial <- isInitial },
			UpdateFunc: func(_, _ any) { initial <- false },
		}))
		Eventually(initial).Should(Receive(BeTrue()))
		Consistently(registration.HasSynced).Should(BeFalse())
		Eventually(initial).Should(Receive(BeTrue()))
		Eventually(registration.HasSyncedChecker().Done()).Should(BeClosed())
		Expect(registration.HasSyncedChecker().Name()).To(ContainSubstring("Widget"))

		Expect(informer.RemoveEventHandler(registration)).To(Succeed())
		Expect(informer.RemoveEventHandler(registration)).To(Succeed())
		Expect(informer.RemoveEventHandler(nil)).NotTo(Succeed())
		heard := op.listen(widget)
		setValue(widget, "edited")
		Eventually(heard.all).Should(ContainElement("update b=edited"))
		Expect(initial).NotTo(Receive())
	})

	It("removes an informer, and fails on a missing one if told to", func() {
		name := newNamespace()
		widget := newWidget(name, "a")
		proxy := proxyFor(everywhere)
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup()}, func(opts *cache.Options) {
			opts.ReaderFailOnMissingInformer, opts.DefaultEnableWatchBookmarks = true, new(false)
		}).start()
		notCached := BeAssignableToTypeOf(&cache.ErrResourceNotCached{})
		Expect(op.get(widget)).To(notCached)
		informer, heard := must(op.cache.GetInformer(ctx, widget)), op.listen(widget)
		Eventually(heard.all).Should(HaveLen(1))
		Eventually(open(proxy, widgetsIn(name, "watch"))).Should(Equal(1))
		Expect(proxy.Requests(feedOf(name))).NotTo(ContainElement(HaveField("Path", ContainSubstring("allowWatchBookmarks"))))

		Expect(op.cache.RemoveInformer(ctx, widget)).To(Succeed())
		Expect(informer.IsStopped()).To(BeTrue())
		Expect(informer.AddEventHandler(heard)).Error().To(MatchError(ContainSubstring("stopped")))
		Expect(op.get(widget)).To(notCached)
		Eventually(open(proxy, feedOf(name))).Should(BeZero())
		Eventually(heard.all).Should(HaveExactElements("add a", "dropped "+name))

		Expect(op.cache.GetInformer(ctx, widget)).NotTo(BeIdenticalTo(informer))
		Expect(op.get(widget)).To(Succeed())
	})

	It("resyncs each handler at its own period", func() {
		widget := newWidget(newNamespace(), "a")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}, func(opts *cache.Options) { opts.SyncPeriod = new(time.Second) })
		never := &events{}
		must(must(op.cache.GetInformer(ctx, widget)).AddEventHandlerWithResyncPeriod(never, 0))
		heard := op.listen(widget)
		op.start()
		Eventually(heard.all).Should(ContainElements("update a", "update a"))
		Expect(never.all()).To(HaveExactElements("add a"))
	})

	It("survives the panics of handlers, indexes and transforms", func() {
		name, poisoned := newNamespace(), newNamespace()
		newWidget(name, "a")
		newWidget(poisoned, "poison")
		failures := func() float64 { return testkit.Metric("tenure_nsselector_errors_total", "operation", "callback") }
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}, func(opts *cache.Options) {
			opts.DefaultTransform = func(item any) (any, error) {
				if describe(item) == "poison" {
					panic("in a transform")
				}
				return item, nil
			}
		})
		before := failures()
		Expect(op.cache.IndexField(ctx, &testapi.Widget{}, "broken", func(client.Object) []string { panic("in an index") })).To(Succeed())
		must(must(op.cache.GetInformer(ctx, &testapi.Widget{})).AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { panic("in a handler") }}))
		op.start()
		newWidget(name, "b")
		Eventually(failures).Should(Equal(before + 4))
		Expect(op.list(client.InNamespace(name))).To(ConsistOf("a", "b"))
		Expect(op.statusOf(poisoned)()).To(failWith("in a transform"))
	})

	It("lists no deleted object for an index function that changed its answer", func() {
		widget := newWidget(newNamespace(), "a")
		var calls atomic.Int32
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()})
		Expect(op.cache.IndexField(ctx, widget, "call", func(client.Object) []string { return []string{fmt.Sprint(calls.Add(1))} })).To(Succeed())
		Expect(op.start().list(client.MatchingFields{"call": "1"})).To(ConsistOf("a"))
		Expect(admin.Delete(ctx, widget)).To(Succeed())
		Eventually(op.list).Should(BeEmpty())
		Expect(op.list(client.MatchingFields{"call": "1"})).To(BeEmpty())
	})

	It("hands out copies, unless told not to", func() {
		widget := newWidget(newNamespace(), "a", cleanupFinalizer)
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}).start()
		storage := func(opts ...client.GetOption) *string {
			var got testapi.Widget
			Expect(op.cache.Get(ctx, client.ObjectKeyFromObject(widget), &got, opts...)).To(Succeed())
			return &got.Finalizers[0]
		}
		cached := storage(client.UnsafeDisableDeepCopy)
		Expect(storage()).NotTo(BeIdenticalTo(cached))
		var list testapi.WidgetList
		Expect(op.cache.List(ctx, &list)).To(Succeed())
		Expect(&list.Items[0].Finalizers[0]).NotTo(BeIdenticalTo(cached))
		Expect(op.cache.List(ctx, &list, client.UnsafeDisableDeepCopy)).To(Succeed())
		Expect(&list.Items[0].Finalizers[0]).To(BeIdenticalTo(cached))
	})

	It("leaves a kind with namespaces of its own out of the selection", func() {
		fixed, selected := newUnselectedNamespace(), newNamespace()
		newWidget(fixed, "fixed")
		newWidget(selected, "selected")
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}, func(opts *cache.Options) {
			opts.ByObject = map[client.Object]cache.ByObject{&testapi.Widget{}: {Namespaces: map[string]cache.Config{fixed: {}}}}
		}).start()
		Expect(op.list()).To(ConsistOf("fixed"))
	})

	itPerNamespace("keeps few requests waiting when many namespaces start, and lets stalled ones make way", func() {
		var names []string
		for i := range 40 {
			names = append(names, fmt.Sprint(group, i))
		}
		proxy, lists := proxyFor(newUser(tenuretest.Grant{Rules: operatorRules})), tenuretest.Match{Verbs: []string{"list"}, Path: "/widgets"}
		op := newOperator(proxy.Config(), nsselector.Options{Patterns: names, SyncTimeout: patient})
		op.listen(&testapi.Widget{})
		stall, began := proxy.Stall(lists), time.Now()
		op.launch()
		Eventually(stall.Hits).Should(Equal(40))
		Expect(proxy.Requests(lists)[16].Time).To(BeTemporally(">=", began.Add(time.Second)))
		stall.Heal()
		Eventually(op.ready).Should(Succeed())
	})

	DescribeTable("refuses what it cannot honour", func(hold client.Object, opts cache.Options, message string) {
		selector := must(nsselector.New(nsselector.Options{Labels: inGroup(), Hold: []nsselector.Hold{{Object: hold, Finalizer: cleanupFinalizer}}}))
		Expect(selector.NewCache(everywhere.Config(), opts)).Error().To(MatchError(ContainSubstring(message)))
	},
		Entry("fixed namespaces", &corev1.Pod{}, cache.Options{DefaultNamespaces: map[string]cache.Config{"a": {}}}, "DefaultNamespaces"),
		Entry("another informer", &corev1.Pod{}, cache.Options{NewInformer: toolscache.NewSharedIndexInformer}, "NewInformer"),
		Entry("a hold outside the scheme", &testapi.Widget{}, cache.Options{}, "Options.Hold[0]"),
		Entry("a hold with no kind", &unstructured.Unstructured{}, cache.Options{}, "Options.Hold[0]"),
		Entry("a cluster-scoped hold", &corev1.Node{}, cache.Options{}, "cluster-scoped"),
	)

	It("says so if no manager was given its cache", func() {
		mgr := must(manager.New(everywhere.Config(), testkit.ManagerOptions(scheme)))
		Expect(must(nsselector.New(nsselector.Options{Labels: inGroup()})).SetupWithManager(mgr)).To(MatchError(ContainSubstring("manager.Options.NewCache")))
	})

	It("belongs to one manager, and starts once", func() {
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}).start()
		Expect(op.NewCache(everywhere.Config(), cache.Options{})).Error().To(MatchError(ContainSubstring("has a cache already")))
		Expect(op.SetupWithManager(op.mgr)).To(MatchError(ContainSubstring("once")))
		Expect(op.cache.Start(ctx)).To(MatchError(ContainSubstring("started before")))
	})
})

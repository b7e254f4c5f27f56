package pairs

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

const cleanupFinalizer = "test.tenure.dev/cleanup"

// follower is a sharded replica whose cache follows its shards. It has a timer with a finalizer, and a
// controller that trusts its cache and removes cleanupFinalizer from deleted Widgets.
type follower struct {
	*operator
	reconciled, faults diary
	// stuck makes each clean-up wait for its context to end.
	stuck    atomic.Bool
	cleanups atomic.Int32
}

func (s scene) followerOptions(mode nsselector.WatchMode) (*nsselector.Selector, ctrl.Options) {
	namespaces := must(nsselector.New(nsselector.Options{
		Labels: labels.SelectorFromSet(labels.Set{"served-by": s.election}), Watch: mode, FollowShards: true, Record: s.lease(),
		Hold: []nsselector.Hold{{Object: &testapi.Widget{}, Finalizer: cleanupFinalizer}},
	}))
	opts := testkit.ManagerOptions(testapi.Scheme())
	opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, s.election, metav1.NamespaceDefault
	opts.NewCache = namespaces.NewCache
	return namespaces, opts
}

func (s scene) startFollower(identity string, mode nsselector.WatchMode) *follower {
	GinkgoHelper()
	f := &follower{operator: &operator{proxy: must(cluster.NewProxy(user.Config()))}}
	DeferCleanup(f.proxy.Close)
	var opts ctrl.Options
	f.namespaces, opts = s.followerOptions(mode)
	f.Manager = must(peering.NewManager(f.proxy.Config(), opts, peering.Options{Identity: identity, Shards: 4, Sharded: "widget", LeaseDuration: leaseDuration, Grace: -1}))
	Expect(f.namespaces.SetupWithManager(f)).To(Succeed())
	Expect(ctrl.NewControllerManagedBy(f).For(&testapi.Widget{}).Complete(f)).To(Succeed())
	f.addTimer(func(context.Context, *testapi.Widget) error { return nil }, withFinalizer, func(o *timers.Options[*testapi.Widget]) {
		o.Schedule, o.PatchStatus = timers.Every(patience), false
	})
	f.start()
	return f
}

func (f *follower) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	widget := &testapi.Widget{}
	if err := f.GetClient().Get(ctx, request.NamespacedName, widget); err != nil {
		f.faults.add(err.Error())
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	f.reconciled.add(request.Namespace)
	before := widget.DeepCopy()
	if widget.DeletionTimestamp == nil || !controllerutil.RemoveFinalizer(widget, cleanupFinalizer) {
		return reconcile.Result{}, nil
	}
	f.cleanups.Add(1)
	if f.stuck.Load() {
		<-ctx.Done()
		return reconcile.Result{}, ctx.Err()
	}
	return reconcile.Result{}, f.GetClient().Patch(ctx, widget, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

func (f *follower) shards() []int { return f.Peer().Status().Shards }

func (f *follower) ownedOf(scenes []scene) (namespaces []string) {
	for _, s := range scenes {
		if f.Peer().Owns(client.ObjectKeyFromObject(s.widget)) {
			namespaces = append(namespaces, s.widget.Namespace)
		}
	}
	return namespaces
}

func (s scene) recorded(ctx context.Context) (string, error) {
	var record corev1.ConfigMap
	err := admin.Get(ctx, s.lease(), &record)
	return record.Data["namespaces.json"], err
}

var _ = Describe("A cache that follows shards", func() {
	var s scene
	BeforeEach(func(ctx SpecContext) {
		s = newScene(ctx)
		record := testkit.Rule(corev1.Resource("configmaps"), "get", "list", "watch", "update")
		record.ResourceNames = []string{s.election}
		Expect(user.Grant(ctx, tenuretest.Grant{Namespace: metav1.NamespaceDefault, Rules: []rbacv1.PolicyRule{
			record, testkit.Rule(corev1.Resource("configmaps"), "create"),
		}})).To(Succeed())
	})
	modes := []TableEntry{Entry("with a watch for each namespace", nsselector.WatchPerNamespace), Entry("with shared watches", nsselector.WatchShared)}

	DescribeTable("splits the namespaces, moves them with no write, and has each drained by its owner", func(ctx SpecContext, mode nsselector.WatchMode) {
		scenes := []scene{s}
		for range 23 { // Each replica all but surely gets some.
			scenes = append(scenes, newScene(ctx))
			scenes[len(scenes)-1].label(ctx, s.election)
		}
		first := s.startFollower("first", mode)
		versions := map[string]string{}
		for _, each := range scenes {
			Eventually(each.stored).WithArguments(ctx).Should(HaveField("Finalizers", ConsistOf(finalizer)))
			versions[each.widget.Namespace] = must(each.stored(ctx)).ResourceVersion
		}

		Expect(testkit.Metric("tenure_nsselector_follows_shards")).To(Equal(1.0))

		second := s.startFollower("second", mode)
		for _, f := range []*follower{first, second} {
			Eventually(f.shards).Should(HaveLen(2))
		}
		for _, f := range []*follower{first, second} {
			owned := f.ownedOf(scenes)
			Eventually(f.namespaces.Namespaces).Should(ConsistOf(owned))
			Eventually(f.reconciled.read).Should(ContainElements(owned))
			Expect(f.faults.read()).To(BeEmpty())
		}
		for _, each := range scenes {
			Expect(each.stored(ctx)).To(HaveField("ResourceVersion", versions[each.widget.Namespace]))
			Eventually(s.recorded).WithArguments(ctx).Should(ContainSubstring(each.widget.Namespace))
		}
		moved := client.ObjectKey{Namespace: second.ownedOf(scenes)[0], Name: s.widget.Name}
		Expect(first.GetClient().Get(ctx, moved, &testapi.Widget{})).To(MatchError(nsselector.ErrOutsideShare))

		for _, each := range scenes {
			each.label(ctx, "nobody")
		}
		for _, each := range scenes {
			Eventually(each.stored).WithArguments(ctx).Should(HaveField("Finalizers", BeEmpty()))
		}
		Eventually(func() []string { return slices.Concat(first.namespaces.Namespaces(), second.namespaces.Namespaces()) }).Should(BeEmpty())
		Eventually(s.recorded).WithArguments(ctx).Should(MatchJSON(`{"version": 1, "namespaces": {}}`))
	}, modes)

	DescribeTable("finishes a deselected namespace that is deleted while its shard moves to a new replica", func(ctx SpecContext, mode nsselector.WatchMode) {
		held := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: "held", Finalizers: []string{cleanupFinalizer}}}
		Expect(admin.Create(ctx, held)).To(Succeed())
		first := s.startFollower("first", mode)
		first.stuck.Store(true)
		Eventually(s.stored).WithArguments(ctx).Should(HaveField("Finalizers", ConsistOf(finalizer)))
		s.label(ctx, "nobody")
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.widget.Namespace}}
		Expect(admin.Delete(ctx, namespace)).To(Succeed())
		Eventually(first.cleanups.Load).ShouldNot(BeZero())

		second := s.startFollower("second", mode)
		Expect(first.stop()).To(Succeed())
		Eventually(func() error { return admin.Get(ctx, client.ObjectKeyFromObject(namespace), namespace) }).Should(Satisfy(apierrors.IsNotFound))
		Expect(second.cleanups.Load()).NotTo(BeZero())
		Eventually(s.recorded).WithArguments(ctx).ShouldNot(ContainSubstring(namespace.Name))
	}, modes)

	It("is refused with settings that cannot work", func() {
		for advice, settings := range map[string]peering.Options{
			"Options.Shards is 0": {},
			"has no shards":       {Standalone: true},
			"ShardByNamespace":    {Shards: 4, ShardBy: peering.ShardByObject},
		} {
			_, opts := s.followerOptions(nsselector.WatchAuto)
			Expect(peering.NewManager(user.Config(), opts, settings)).Error().To(MatchError(ContainSubstring(advice)), fmt.Sprint(settings))
		}
	})
})

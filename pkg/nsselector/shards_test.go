package nsselector_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var twoShards = shard.Layout{Count: 2, By: shard.ByNamespace}

// newNamespaceOf makes a selected namespace in one of twoShards.
func newNamespaceOf(number int) string {
	GinkgoHelper()
	for n := 0; ; n++ {
		made := namespace(fmt.Sprint(group, "-", n))
		made.Labels = map[string]string{"group": group}
		if twoShards.Of(types.NamespacedName{Namespace: made.Name}) != number {
			continue
		}
		if err := admin.Create(ctx, made); !apierrors.IsAlreadyExists(err) {
			Expect(err).To(Succeed())
			return made.Name
		}
	}
}

// shardedReplica is an operator with a stand-in for peering, so that a spec decides when each shard moves.
type shardedReplica struct {
	*operator
	heard  *reasons
	shards *term.Shards

	mu    sync.Mutex
	share []int
}

func newShardedReplica(cfg *rest.Config, opts nsselector.Options) *shardedReplica {
	GinkgoHelper()
	opts.FollowShards = true
	selector, options := newSelector(opts), testkit.ManagerOptions(scheme)
	options.NewCache = selector.NewCache
	catchup.Install(&options)
	mgr := must(manager.New(cfg, options))
	r := &shardedReplica{operator: &operator{Selector: selector, mgr: mgr, cache: mgr.GetCache()}, shards: term.NewShards(twoShards, term.NewSequence())}
	r.heard = r.listenForReasons()
	Expect(r.SetupWithManager(r)).To(Succeed())
	r.start()
	return r
}

func (r *shardedReplica) Add(runnable manager.Runnable) error {
	Expect(runnable.(seam.Sharded).Sharded()).To(BeTrue())
	return r.mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return runnable.Start(term.WithOwner(ctx, r.shards)) }))
}

func inShards(numbers ...int) func(string) bool {
	return func(name string) bool {
		return slices.Contains(numbers, twoShards.Of(types.NamespacedName{Namespace: name}))
	}
}

func (r *shardedReplica) changeShare(change func([]int) []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.share = change(slices.Clone(r.share))
	r.cache.(seam.ShareFollower).SetShare(inShards(r.share...))
}

// prepare is all that comes before the shard's term.
func (r *shardedReplica) prepare(number int) error {
	r.changeShare(func(share []int) []int { return append(share, number) })
	return r.cache.(seam.ShareFollower).AwaitShare(ctx, inShards(number))
}

func (r *shardedReplica) begin(number int) {
	sequence := r.shards.Sequence(number)
	sequence.Begin(sequence.NewTerm(term.Config{}))
	DeferCleanup(sequence.Current().Abort, term.ErrShuttingDown)
	r.shards.Announce()
}

func (r *shardedReplica) gain(number int) *shardedReplica {
	GinkgoHelper()
	Expect(r.prepare(number)).To(Succeed())
	r.begin(number)
	return r
}

func (r *shardedReplica) lose(number int) {
	GinkgoHelper()
	ending := r.shards.Sequence(number).Current()
	ending.Close(term.ErrShuttingDown)
	Eventually(ending.Drained()).Should(BeClosed())
	r.changeShare(func(share []int) []int {
		return slices.DeleteFunc(share, func(each int) bool { return each == number })
	})
}

var _ = inBothModes("A cache that follows shards", func() {
	var (
		first, second string
		opts          nsselector.Options
		outside       = And(MatchError(nsselector.ErrOutsideShare), Not(Satisfy(apierrors.IsNotFound)), Not(MatchError(nsselector.ErrNotSelected)))
		draining      = And(beIn(nsselector.StateDraining, nsselector.ReasonDeselected), HaveField("HolderCount", 1))
	)
	BeforeEach(func() {
		first, second, opts = newNamespaceOf(0), newNamespaceOf(1), nsselector.Options{Labels: inGroup(), Hold: widgetHold, SyncTimeout: patient}
	})
	withRecord := func() {
		opts.Record = recordName()
		Expect(everywhere.Grant(ctx, recordGrant())).To(Succeed())
	}

	It("holds only its share, and never passes off the rest as missing", func() {
		own, foreign := newWidget(first, "own"), newWidget(second, "foreign")
		r := newShardedReplica(everywhere.Config(), opts)
		Eventually(r.ready).Should(Succeed())
		Expect(r.get(own)).To(outside)

		r.gain(0)
		Expect(r.Namespaces()).To(ConsistOf(first))
		Expect(r.get(own)).To(Succeed())
		Expect(r.get(foreign)).To(outside)
		Expect(r.list(client.InNamespace(second))).Error().To(outside)
		Expect(r.cache.Get(ctx, client.ObjectKeyFromObject(foreign), &testapi.Gadget{})).To(outside)
		Expect(r.list()).Error().To(And(outside, MatchError(nsselector.ErrIncomplete)))
		Expect(r.list(nsselector.AllowPartial())).To(ConsistOf("own"))
		Expect(r.cache.List(ctx, &corev1.NamespaceList{})).To(Succeed())
		Expect(r.Selected(second)).To(BeTrue())
		Expect(logs.all()).NotTo(ContainElement(ContainSubstring("matches no namespace")))
	})

	It("takes a move for no deselection and no deletion", func() {
		held := newWidget(second, "held", cleanupFinalizer)
		r := newShardedReplica(everywhere.Config(), opts).gain(1)
		r.lose(1)
		Expect(r.Namespaces()).To(BeEmpty())
		Expect(r.Selected(second)).To(BeTrue())
		Expect(r.get(held)).To(And(outside, Not(Satisfy(isTerminal))))
		r.gain(1)
		Eventually(r.heard.all).Should(HaveExactElements("add held", "left HandedOver", "add held"))
		Eventually(logs.all).Should(ContainElement(ContainSubstring(`"reason"="Moved"`)))
	})

	It("begins a shard from a consistent list, however far its watch is behind", func() {
		proxy := proxyFor(everywhere)
		r := newShardedReplica(proxy.Config(), opts).gain(1)
		Eventually(proxy.Answered).WithArguments(widgetsIn(second, "watch"), http.StatusOK).Should(Equal(1))
		proxy.Stall(widgetsIn(second, "watch"))
		newWidget(first, "last")
		slow := proxy.Stall(widgetsIn(first, "list"))
		prepared := inBackground(func() error { return r.prepare(0) })
		Eventually(slow.Hits).Should(Equal(1))
		Consistently(prepared).ShouldNot(Receive())
		slow.Heal()
		Eventually(prepared).Should(Receive(Succeed()))
		Expect(r.list(client.InNamespace(first))).To(ConsistOf("last"))
		Expect(proxy.Requests(widgetsIn(first, "list"))).To(ConsistOf(HaveField("Path", Not(ContainSubstring("resourceVersion")))))
	})

	itFallsBack("stays ready and begins a shard whose only namespace is refused", func() {
		r := newShardedReplica(newUser(tenuretest.Grant{Rules: namespaceRules}).Config(), opts).gain(0)
		Expect(r.statusOf(first)()).To(beIn(nsselector.StateDegraded, nsselector.ReasonForbidden))
		Eventually(r.ready).Should(Succeed())
	})

	It("passes a drain on to a replica that saw the namespace selected, with no record", func() {
		held := newWidget(first, "held", cleanupFinalizer)
		from, to := newShardedReplica(everywhere.Config(), opts).gain(0), newShardedReplica(everywhere.Config(), opts)
		unlabel(first)
		Eventually(from.statusOf(first)).Should(draining)
		from.lose(0)
		Eventually(to.gain(0).statusOf(first)).Should(draining)
		Eventually(to.heard.all).Should(ContainElement("add held"))
		release(held)
		Eventually(to.Namespaces).Should(BeEmpty())
	})

	It("has each replica record its own namespaces, and a new one take over a drain", func() {
		withRecord()
		held := newWidget(first, "held", cleanupFinalizer)
		from, other := newShardedReplica(everywhere.Config(), opts).gain(0), newShardedReplica(everywhere.Config(), opts).gain(1)
		Eventually(recordText).Should(And(ContainSubstring(first), ContainSubstring(second)))
		unlabel(first)
		Eventually(from.statusOf(first)).Should(draining)
		from.lose(0)
		unlabel(second)
		Eventually(recordText).ShouldNot(ContainSubstring(second))
		Consistently(recordText).Should(ContainSubstring(first))
		Expect(other.Namespaces()).To(BeEmpty())

		to := newShardedReplica(everywhere.Config(), opts)
		Expect(to.prepare(0)).To(Succeed())
		Eventually(to.statusOf(first)).Should(draining)
		release(held)
		Eventually(to.Namespaces).Should(BeEmpty())
		Consistently(recordText).Should(ContainSubstring(first), "only the shard's owner removes an entry")
		to.begin(0)
		Eventually(recordText).Should(MatchJSON(`{"version": 1, "namespaces": {}}`))
	})

	It("records a namespace whose shard moved before the record could be written", func() {
		withRecord()
		proxy := proxyFor(everywhere)
		failure := proxy.Fail(tenuretest.Match{Verbs: []string{"create", "update"}, Path: "/configmaps"}, http.StatusServiceUnavailable)
		r := newShardedReplica(proxy.Config(), opts).gain(0)
		Eventually(failure.Hits).ShouldNot(BeZero())
		r.lose(0)
		unlabel(first)
		failure.Heal()
		Eventually(recordText).Should(ContainSubstring(first))
	})

	It("looks for stranded finalizers in each shard that it gains", func() {
		opts.DrainStranded, opts.Hold = true, []nsselector.Hold{{Object: &testapi.Widget{}, Finalizer: "example.com/stranded-" + group}}
		unlabel(first)
		newWidget(first, "held", opts.Hold[0].Finalizer)
		r := newShardedReplica(everywhere.Config(), opts).gain(1)
		Consistently(r.Namespaces).Should(ConsistOf(second))
		Eventually(r.gain(0).statusOf(first)).Should(draining)
	})

	itFallsBack("keeps the guard's pin through a move, so that a deleted namespace finishes", func() {
		opts.Record, opts.Guard = recordName(), "operator"
		own := testkit.Rule(rbacv1.Resource("rolebindings"), "get", "list", "watch", "patch")
		own.ResourceNames = []string{opts.Guard}
		user := newUser(recordGrant(), tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{
			Namespace: first, BindingName: opts.Guard,
			Rules: append([]rbacv1.PolicyRule{own, testkit.Rule(corev1.Resource("namespaces"), "get")}, operatorRules...),
		})
		binding, held := &rbacv1.RoleBinding{ObjectMeta: objectMeta(first, opts.Guard)}, newWidget(first, "held", cleanupFinalizer)
		from, to := newShardedReplica(user.Config(), opts), newShardedReplica(user.Config(), opts)
		Expect(from.prepare(0)).To(Succeed())
		Consistently(finalizersOf(binding)).Should(BeEmpty(), "only the shard's owner writes")
		from.begin(0)
		Eventually(finalizersOf(binding)).Should(HaveLen(1))

		Expect(admin.Delete(ctx, namespace(first))).To(Succeed())
		Eventually(isBeingDeleted(binding)).Should(BeTrue())
		from.lose(0)
		Consistently(finalizersOf(binding)).Should(HaveLen(1))
		Expect(to.gain(0).get(held)).To(Succeed())
		release(held)
		Eventually(isGone(namespace(first))).Should(BeTrue())
		Eventually(recordText).ShouldNot(ContainSubstring(first))
	})

	itPerNamespace("is an error in a manager that has no shards", func() {
		opts.FollowShards = true
		options := testkit.ManagerOptions(scheme)
		options.NewCache = newSelector(opts).NewCache
		Expect(manager.New(everywhere.Config(), options)).Error().To(MatchError(ContainSubstring("--peering-shards")))
	})
})

package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
)

var _ = Describe("shards", func() {
	var (
		namespace string
		sh        shell
	)
	BeforeEach(func(ctx SpecContext) {
		namespace = must(cluster.NewNamespace(ctx, "shards", nil))
		sh = shellWith(ctx, role("election-viewer", namespace))
		// A sharded election anywhere adds a column to what other specs list in all namespaces.
		DeferCleanup(func(ctx SpecContext) error {
			return cluster.Client().DeleteAllOf(ctx, &coordinationv1.Lease{}, client.InNamespace(namespace))
		})
	})
	start := func(identity string, shards int, work func(reconcile.Request)) *replica {
		GinkgoHelper()
		options := testkit.ManagerOptions(testapi.Scheme())
		options.LeaderElection, options.LeaderElectionID, options.LeaderElectionNamespace = true, lease, namespace
		mgr := must(peering.NewManager(cluster.Config(), options, peering.Options{
			Identity: identity, Shards: shards, ShardBy: peering.ShardByObject, Sharded: "widget", LeaseDuration: 6 * time.Second, Grace: time.Hour, OnTermEnd: peering.TermEndPause,
		}))
		Expect(builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
			work(req)
			return reconcile.Result{}, nil
		}))).To(Succeed())
		r := &replica{peer: mgr.Peer(), stop: testkit.Run(mgr)}
		DeferCleanup(r.stop)
		return r
	}
	table := func(args ...string) []string {
		stdout, _ := sh.run(exitOK, append(args, "-n", namespace)...)
		return lines(stdout)
	}

	It("shows the shares, the owner of an object, and a move under way", func(ctx SpecContext) {
		var sticking sync.WaitGroup
		sticking.Add(1)
		release, stuck := sync.OnceFunc(sticking.Done), make(chan struct{}, 1)
		defer release()
		first := start("first", 4, func(req reconcile.Request) {
			if req.Namespace == namespace {
				stuck <- struct{}{}
				sticking.Wait()
			}
		})
		Eventually(first.peer.Status).Should(HaveField("Shards", HaveLen(4)))
		second := start("second", 4, func(reconcile.Request) {})
		start("other", 8, func(reconcile.Request) {})
		Eventually(second.peer.Status).Should(HaveField("Shards", HaveLen(2)))

		Expect(table("peers")).To(HaveExactElements(
			"ELECTION PEER STATE PRIORITY AGE SHARDS REASON",
			MatchRegexp(`^widgets.example.com first Active 0 \d+s 2/4,leader$`),
			MatchRegexp(`^widgets.example.com other Standby 0 \d+s 0/4 the replicas at work have "4 shards by object", and this one has "8 shards by object"`),
			MatchRegexp(`^widgets.example.com second Active 0 \d+s 2/4$`),
		))
		Expect(table("shards")).To(HaveExactElements(
			"widgets.example.com has 4 shards by object.", "PEER STATE LEADER SHARE SHARDS", "first Active yes 2 2-3", "second Active - 2 0-1",
		))

		key := types.NamespacedName{Namespace: namespace}
		for i := 0; key.Name == "" || !first.peer.Owns(key); i++ {
			key.Name = "widget-" + strconv.Itoa(i)
		}
		number := shard.Layout{Count: 4, By: shard.ByObject}.Of(key)
		Expect(table("shards", lease, "--owner-of", key.String())).To(HaveExactElements(
			"NAMESPACE NAME SHARD OWNER TERM STATE", MatchRegexp(`^%s %s %d first \d+ Active$`, namespace, key.Name, number),
		))
		_, stderr := sh.run(exitUsage, "shards", "-n", namespace, "--owner-of", "team-a")
		Expect(stderr).To(ContainSubstring("--owner-of NAMESPACE/NAME"))
		for _, person := range []shell{sh, shellFor(cluster.Config())} {
			_, stderr = person.run(exitUsage, "shards", "-n", namespace, "--owner-of", "widget/front-door")
			Expect(stderr).To(ContainSubstring("not TYPE/NAME"))
		}

		Expect(cluster.Client().Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: key.Name}})).To(Succeed())
		Eventually(stuck).Should(Receive())
		go func() { _ = first.stop() }()
		Eventually(table).WithArguments("shards").Should(ContainElements(
			fmt.Sprintf("first Leaving - 1 %d", number), fmt.Sprintf(`Moving: "first" waits for work to return in 1 shard: %d`, number),
		))
		release()
		Eventually(second.peer.Status).Should(HaveField("Shards", HaveLen(4)))
		stdout, _ := sh.run(exitOK, "shards", "-n", namespace, "-o", "json", "--owner-of", key.String())
		Expect(parse(stdout)).To(has(value{
			"name": lease, "count": 4.0, "by": "object", "hash": "xxh64", "leader": "second", "unowned": BeEmpty(),
			"members": HaveExactElements(has(value{"identity": "second", "state": "Active", "shards": HaveLen(4)})),
			"keys":    HaveExactElements(has(value{"namespace": namespace, "name": key.Name, "shard": float64(number), "owner": "second"})),
		}))
	})

	It("shows shards that a dead replica or nobody has, and escapes its name", func(ctx SpecContext) {
		key := types.NamespacedName{Namespace: namespace, Name: lease}
		lock := (&election.Lock{Holder: election.GroupHolder, Instance: "group", Duration: time.Minute}).Encode(key, nil, time.Now())
		Expect(cluster.Client().Create(ctx, lock)).To(Succeed())
		plan := shard.NewAssignment(shard.Settings{Layout: shard.Layout{Count: 5, By: shard.ByNamespace}})
		plan.Group, plan.LockUID, plan.Term = "group", string(lock.UID), 1
		plan.Members = []shard.Member{{Instance: "dead", Identity: "dead\x1b[2J", Duration: time.Minute, Available: true}}
		plan.GrantTo("dead", shard.Leader, 1, 4)
		Expect(cluster.Client().Create(ctx, (&election.AssignmentLease{Plan: plan}).Encode(key))).To(Succeed())

		Expect(table("shards")).To(ContainElements(`dead\x1b[2J Silent yes 2 1,4`, "<none> Vacant - 3 0,2-3"))
		Expect(table("shards", "--owner-of", "/node-1")).To(ContainElement(`- node-1 leader dead\x1b[2J 1 Silent`))
	})

	It("does not guess whether an object is meant for a singleton", func(ctx SpecContext) {
		key := types.NamespacedName{Namespace: namespace, Name: lease}
		lock := (&election.Lock{Holder: election.GroupHolder, Instance: "group", Duration: time.Minute}).Encode(key, nil, time.Now())
		Expect(cluster.Client().Create(ctx, lock)).To(Succeed())
		plan := shard.NewAssignment(shard.Settings{Layout: shard.Layout{Count: 2, By: shard.ByNamespace}, Singletons: "allocator"})
		plan.Group, plan.LockUID, plan.Term = "group", string(lock.UID), 1
		plan.Members = []shard.Member{{Instance: "a", Identity: "chief", Duration: time.Minute}, {Instance: "b", Identity: "worker", Duration: time.Minute}}
		plan.GrantTo("a", shard.Leader)
		plan.GrantTo("b", 0, 1)
		Expect(cluster.Client().Create(ctx, (&election.AssignmentLease{Plan: plan}).Encode(key))).To(Succeed())

		_, stderr := sh.run(exitUsage, "shards", "-n", namespace, "--owner-of", "team-a/x")
		Expect(stderr).To(And(ContainSubstring("allocator"), ContainSubstring("--work=singleton")))
		Expect(table("shards", "--owner-of", "team-a/x", "--work=singleton")).To(ContainElement(ContainSubstring("leader chief")))
		Expect(table("shards", "--owner-of", "team-a/x", "--work=sharded")).To(ContainElement(ContainSubstring("worker")))
	})

	It("says what is wrong with a key, or with an election that has no shards", func() {
		_, stderr := sh.run(exitUsage, "shards", "--owner-of", "widget/team-a/front-door")
		Expect(stderr).To(ContainSubstring("use NAMESPACE, NAMESPACE/NAME"))
		join(namespace, "alone", 0, peering.StateActive)
		_, stderr = sh.run(exitNotFound, "shards", "-n", namespace)
		Expect(stderr).To(ContainSubstring("--peering-shards"))
		shellFor(cluster.Config()).run(exitOK, "freeze", lease, "-n", namespace, "--for=1m")
		_, stderr = sh.run(exitNotFound, "shards", "-n", namespace)
		Expect(stderr).To(ContainSubstring("is frozen, so no replica has a shard"))
	})
})

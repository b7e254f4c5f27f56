package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("Asking an operator", func() {
	const patient = "--answer-timeout=1m"
	type widget = testapi.Widget
	var (
		home, namespace string
		sh              shell
	)
	onWidgets := func(namespace string, verbs ...string) tenuretest.Grant {
		return tenuretest.Grant{Namespace: namespace, Rules: []rbacv1.PolicyRule{testkit.Rule(testapi.Widgets, verbs...)}}
	}
	onLeases := func(verbs ...string) tenuretest.Grant {
		return tenuretest.Grant{Namespace: home, Rules: []rbacv1.PolicyRule{testkit.Rule(coordinationv1.Resource("leases"), verbs...)}}
	}
	create := func(namespace, name string, finalizers ...string) *widget {
		obj := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Finalizers: finalizers}}
		obj.Spec.Value = "managed" // or the server would not track its fields
		Expect(cluster.Client().Create(context.Background(), obj)).To(Succeed())
		return obj
	}
	stored := func(name string) *widget {
		obj := &widget{}
		Expect(cluster.Client().Get(context.Background(), types.NamespacedName{Namespace: namespace, Name: name}, obj)).To(Succeed())
		return obj
	}
	about := func(code exitCode, args ...string) (stdout, stderr string) {
		GinkgoHelper()
		return sh.run(code, append([]string{"-n", namespace, "--operator-namespace", home}, args...)...)
	}
	explained := func(args ...string) any {
		GinkgoHelper()
		stdout, _ := about(exitOK, append([]string{"explain", "-o", "json"}, args...)...)
		return parse(stdout)["timers"]
	}
	leases := func(role string) []coordinationv1.Lease {
		var list coordinationv1.LeaseList
		Expect(cluster.Client().List(context.Background(), &list, client.InNamespace(home), client.MatchingLabels{"tenure.dev/role": role})).To(Succeed())
		return list.Items
	}
	addBackup := func(mgr ctrl.Manager, opts timers.Options[*widget]) {
		opts.Name, opts.Schedule, opts.Controls, opts.DisableEvents = "backup", timers.Every(time.Hour), true, true
		opts.Retry = timers.Retry{Delay: 30 * time.Minute, MaxDelay: time.Hour}
		Expect(mgr.Add(must(timers.New(mgr, &widget{}, func(_ context.Context, obj *widget) error {
			if obj.Name == "broken" {
				return errors.New("no\x1b[2J space")
			}
			return nil
		}, opts)))).To(Succeed())
	}
	// startStock starts an operator with no election, and with the rights that the manual lists.
	startStock := func(ctx context.Context, opts timers.Options[*widget]) (proxy *tenuretest.Proxy, stop func() error) {
		user := must(cluster.NewUser(ctx, "operator", onWidgets(namespace, "list", "watch", "patch"), onLeases("get", "watch", "create", "update", "delete")))
		proxy = must(cluster.NewProxy(user.Config()))
		DeferCleanup(proxy.Close)
		options := testkit.ManagerOptions(testapi.Scheme())
		options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
		mgr := must(ctrl.NewManager(proxy.Config(), options))
		opts.Home = types.NamespacedName{Namespace: home, Name: "stock"}
		addBackup(mgr, opts)
		Expect(mgr.Add(must(timers.NewDaemon(mgr, &widget{}, func(ctx context.Context, _ *widget) error {
			<-ctx.Done()
			return nil
		}, timers.DaemonOptions[*widget]{Name: "monitor", DisableEvents: true, Home: opts.Home})))).To(Succeed())
		stop = testkit.Run(mgr)
		DeferCleanup(stop)
		Eventually(leases).WithArguments("timer").Should(HaveLen(2))
		return proxy, stop
	}
	startPeer := func(ctx context.Context, opts peering.Options, selector *nsselector.Selector, grants ...tenuretest.Grant) *replica {
		user := must(cluster.NewUser(ctx, "operator", append(grants, onLeases("get", "list", "watch", "create", "update", "delete"))...))
		options := testkit.ManagerOptions(testapi.Scheme())
		options.LeaderElection, options.LeaderElectionID, options.LeaderElectionNamespace = true, lease, home
		if selector != nil {
			options.NewCache = selector.NewCache
		} else {
			options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
		}
		opts.OnTermEnd = peering.TermEndPause
		mgr := must(peering.NewManager(user.Config(), options, opts))
		addBackup(mgr, timers.Options[*widget]{})
		r := &replica{peer: mgr.Peer(), stop: testkit.Run(mgr)}
		DeferCleanup(r.stop)
		Eventually(leases).WithArguments("timer").Should(HaveLen(1))
		return r
	}

	BeforeEach(func(ctx SpecContext) {
		home, namespace = must(cluster.NewNamespace(ctx, "home", nil)), must(cluster.NewNamespace(ctx, "tenant", nil))
		sh = shellWith(ctx, role("timer-inquirer", home), onWidgets("", "get", "patch"))
		// What is left would show in what other specs list in all namespaces.
		DeferCleanup(func(ctx SpecContext) error {
			return cluster.Client().DeleteAllOf(ctx, &coordinationv1.Lease{}, client.InNamespace(home))
		})
	})

	It("with a stock manager explains objects and counts them, and later says what is stored", func(ctx SpecContext) {
		version := create(namespace, "fine").ResourceVersion
		create(namespace, "broken")
		proxy, stop := startStock(ctx, timers.Options[*widget]{})
		Eventually(explained).WithArguments("widget/fine", patient).Should(HaveExactElements(
			has(value{"name": "backup", "type": "timer", "replica": must(os.Hostname()), "reason": "Scheduled", "lastRun": has(value{"result": "Succeeded"}), "nextRun": HavePrefix("2")}),
			has(value{"name": "monitor", "type": "daemon", "reason": "Running"}),
		))
		Eventually(explained).WithArguments("widget/broken", "--timer=backup", patient).Should(HaveExactElements(HaveKeyWithValue("reason", "Backoff")))
		stdout, _ := about(exitOK, "explain", "widget/broken", "--timer=backup", patient)
		Expect(lines(stdout)).To(HaveExactElements(
			"widget/broken: timer backup of the operator in "+home, HavePrefix("Replica: "), HavePrefix("Last run: Failed at 2"), `Error: no\x1b[2J space`,
			MatchRegexp(`^Next run: \S+Z \(in \d+m\)$`), HavePrefix("State: Backoff. Its last run failed"),
		))
		stdout, _ = sh.run(exitOK, "timers", "-n", home, patient)
		Expect(lines(stdout)).To(Equal([]string{
			"NAMESPACE NAME TYPE KIND CONTROLS TASKS FAILING PAUSED STATE",
			home + " backup timer Widget.test.tenure.dev yes 2 1 0 Active", home + " monitor daemon Widget.test.tenure.dev no 2 0 0 Active",
		}))
		create(home, "elsewhere")
		Expect(explained("widget/elsewhere", "-n", home, patient)).To(HaveEach(HaveKeyWithValue("reason", "NamespaceUnselected")))
		Expect(stored("fine").ResourceVersion).To(Equal(version))
		Expect(proxy.Open(tenuretest.Match{Verbs: []string{"watch"}, Path: "/leases"})).To(Equal(1))
		Expect(proxy.Answered(tenuretest.Match{}, http.StatusForbidden)).To(BeZero())

		By("not bringing back a question that was given up while its answer was on the way")
		late := tenuretest.Match{Verbs: []string{"update"}, Path: "/tenure-question-"}
		conflicts, stall := proxy.Answered(late, http.StatusConflict), proxy.Stall(late)
		session := sh.start("explain", "widget/fine", "-n", namespace, "--operator-namespace", home, patient)
		Eventually(stall.Hits).ShouldNot(BeZero())
		deletion := proxy.Stall(tenuretest.Match{Verbs: []string{"watch"}, Path: "/leases"})
		finish(session.Interrupt(), exitInterrupted)
		stall.Heal()
		Eventually(proxy.Answered).WithArguments(late, http.StatusConflict).Should(BeNumerically(">", conflicts))
		deletion.Heal()
		Expect(leases("question")).To(BeEmpty())

		By("reading the checkpoint once the operator has gone")
		Expect(stop()).To(Succeed())
		about(exitOK, "pause", "widget/broken", "--reason=full")
		Expect(explained("widget/broken", "--timer=backup", "--answer-timeout=1ms")).To(HaveExactElements(has(value{
			"replica": "", "reason": "NoOperator", "failures": 1.0, "nextRun": HavePrefix("2"), "checkpoint": HavePrefix("2"), "pause": value{"reason": "full"},
		})))
		sh = shellWith(ctx, role("election-viewer", home), onWidgets(namespace, "get"))
		stdout, stderr := about(exitIncomplete, "explain", "widget/broken")
		Expect(stdout).To(ContainSubstring(`It is paused ("full")`))
		Expect(stderr).To(ContainSubstring("You need create, watch and delete on leases"))
		_, stderr = sh.run(exitDenied, "explain", "widget/broken", "-n", namespace)
		Expect(stderr).To(ContainSubstring("--operator-namespace"))
	})

	It("pauses for a while, and only what would obey", func(ctx SpecContext) {
		create(namespace, "a")
		_, stderr := about(exitNotFound, "pause", "widget/a")
		Expect(stderr).To(ContainSubstring("nothing would obey: Widget.test.tenure.dev has no timer"))
		startStock(ctx, timers.Options[*widget]{})
		for _, command := range []string{"pause", "run"} {
			_, stderr = about(exitNotFound, command, "widget/a", "--timer=monitor")
			Expect(stderr).To(ContainSubstring("has not given the option Controls to monitor"))
		}
		about(exitNotFound, "pause", "widget/a", "--timer=backup,bakup")
		Expect(stored("a").Annotations).To(BeEmpty())

		const reason = `a "restore" # 100%s \ </b>`
		stdout, _ := about(exitOK, "pause", "widget/a", "--for=2h", "--reason", reason)
		Expect(stdout).To(HavePrefix("widget/a is paused until 2"))
		Eventually(explained).WithArguments("widget/a", "--timer=backup", patient).Should(HaveExactElements(has(value{
			"reason": "Paused", "message": ContainSubstring("until 2"), "pause": has(value{"reason": reason, "until": HavePrefix("2")}),
		})))

		By("keeping a pause with no end beside one that ends")
		about(exitOK, "pause", "widget/a", "--timer=monitor", "--force")
		about(exitOK, "pause", "widget/a", "--for=1ms")
		Eventually(explained).WithArguments("widget/a", "--timer=backup", patient).Should(HaveExactElements(And(HaveKeyWithValue("reason", "Scheduled"), Not(HaveKey("pause")))))
		about(exitOK, "unpause", "widget/a", "--timer=backup")
		Expect(stored("a").Annotations).To(Equal(map[string]string{timers.PausedAnnotation: "monitor"}))
	})

	It("says why a request has no answer, and what holds up a deletion", func(ctx SpecContext) {
		create(namespace, "unwanted")
		going := create(namespace, "going")
		startStock(ctx, timers.Options[*widget]{
			When: func(obj *widget) bool { return obj.Name != "unwanted" }, Finalizer: "example.com/backup",
			OnDelete: func(_ context.Context, _ *widget) error { return errors.New("the bucket is locked") },
		})
		Eventually(stored).WithArguments("going").Should(HaveField("Finalizers", HaveLen(1)))
		Eventually(func() string {
			stdout, _ := about(exitUnanswered, "run", "widget/unwanted", "--wait", "--answer-timeout=1ms")
			return stdout
		}).Should(And(ContainSubstring("backup: It does not match: the timer's When"), ContainSubstring("monitor: The operator has not given it the option Controls")))

		Expect(cluster.Client().Delete(ctx, going)).To(Succeed())
		stdout, _ := about(exitNoResult, "run", "widget/going", "--wait")
		Expect(stdout).To(ContainSubstring("it is being deleted"))
		Eventually(explained).WithArguments("widget/going", "--timer=backup", patient).Should(HaveExactElements(has(value{
			"reason": "Deleting", "message": ContainSubstring("until OnDelete succeeds"), "error": ContainSubstring("the bucket is locked"),
		})))
	})

	It("with shards names the replica that has each object, and adds up their counts", func(ctx SpecContext) {
		peers := map[string]*peering.Peer{}
		for _, identity := range []string{"first", "second"} {
			peers[identity] = startPeer(ctx, peering.Options{Identity: identity, Shards: 2, ShardBy: peering.ShardByObject, LeaseDuration: 6 * time.Second}, nil,
				onWidgets(namespace, "list", "watch", "patch")).peer
		}
		for name := range strings.SplitSeq("abcd", "") {
			create(namespace, name)
		}
		Eventually(peers["second"].Status).Should(HaveField("Shards", HaveLen(1)))
		for name := range strings.SplitSeq("abcd", "") {
			Eventually(func(g Gomega) {
				g.Expect(explained("widget/"+name, patient)).To(HaveExactElements(HaveKeyWithValue("replica", Satisfy(func(replica string) bool {
					return peers[replica] != nil && peers[replica].Owns(types.NamespacedName{Namespace: namespace, Name: name})
				}))))
			}).Should(Succeed())
		}
		Eventually(func() any {
			stdout, _ := sh.run(exitOK, "timers", "-n", home, "-o", "json", patient)
			return parse(stdout)["items"]
		}).Should(HaveExactElements(has(value{"tasks": 4.0, "state": "Active", "replicas": ConsistOf("first", "second")})))
	})

	It("tells of namespaces that it does not serve, of a freeze, and of having stopped", func(ctx SpecContext) {
		served := map[string]string{"served-by": home}
		forbidden, leaving := must(cluster.NewNamespace(ctx, "forbidden", served)), must(cluster.NewNamespace(ctx, "leaving", served))
		for _, name := range []string{namespace, forbidden, leaving} {
			create(name, "a", "example.com/held")
		}
		selector := must(nsselector.New(nsselector.Options{
			Labels: must(metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchLabels: served})), Hold: []nsselector.Hold{{Object: &widget{}, Finalizer: "example.com/held"}},
		}))
		only := startPeer(ctx, peering.Options{Identity: "only"}, selector,
			onWidgets(leaving, "list", "watch"), tenuretest.Grant{Rules: []rbacv1.PolicyRule{testkit.Rule(corev1.Resource("namespaces"), "list", "watch")}})
		expect := func(namespace, reason, says string) {
			GinkgoHelper()
			Eventually(explained).WithArguments("widget/a", "-n", namespace, patient).Should(HaveExactElements(has(value{"reason": reason, "message": ContainSubstring(says)})))
		}
		expect(namespace, "NamespaceUnselected", "not selected")
		expect(forbidden, "NamespaceDegraded", "grant list and watch")
		expect(leaving, "Scheduled", "next slot")
		unlabel := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"served-by":null}}}`))
		Expect(cluster.Client().Patch(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: leaving}}, unlabel)).To(Succeed())
		expect(leaving, "NamespaceDraining", "draining")

		freezer := shellWith(ctx, role("election-freezer", home))
		freezer.run(exitOK, "freeze", "-n", home, "--for=1h", "--reason=a restore")
		expect(leaving, "Frozen", `("a restore")`)
		stdout, _ := freezer.run(exitOK, "resume", "-n", home)
		Expect(stdout).To(Equal(lease + " resumed\n"))
		expect(forbidden, "NamespaceDegraded", "degraded")
		Expect(only.stop()).To(Succeed())
		expect(leaving, "NoOperator", "no replica holds the election")
	})

	// Flux hands the fields of every manager that begins with "kubectl" to its own, and then applies what is in Git.
	DescribeTable("leaves a pause that outlasts a sync by Flux", func(ctx SpecContext, before, manager string, flags ...string) {
		obj := create(namespace, "a")
		if before != "" {
			byHand := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"tenure.dev/paused":"true"}}}`))
			Expect(cluster.Client().Patch(ctx, obj, byHand, client.FieldOwner(before))).To(Succeed())
		}
		about(exitOK, append(flags, "pause", "widget/a", "--force")...)

		obj = stored("a")
		Expect(obj.ManagedFields).To(ContainElement(HaveField("Manager", manager)))
		for i, entry := range obj.ManagedFields {
			if strings.HasPrefix(entry.Manager, "kubectl") && strings.Contains(entry.FieldsV1.String(), "paused") {
				obj.ManagedFields[i].Manager, obj.ManagedFields[i].Operation = "flux", metav1.ManagedFieldsOperationApply
			}
		}
		Expect(cluster.Client().Update(ctx, obj)).To(Succeed())
		inGit := client.RawPatch(types.ApplyPatchType, []byte(`{"apiVersion":"test.tenure.dev/v1","kind":"Widget","metadata":{"name":"a"}}`))
		Expect(cluster.Client().Patch(ctx, obj, inGit, client.FieldOwner("flux"))).To(Succeed())
		Expect(obj.Annotations).To(HaveKeyWithValue(timers.PausedAnnotation, "true"))
	},
		Entry("by default", "", "tenure-plugin"),
		Entry("if kubectl had made it first", "kubectl-annotate", "tenure-plugin"),
		Entry("under another name", "", "on call&x=1", "--field-manager=on call&x=1"),
	)
})

var _ = DescribeTable("A question or a pause with a mistake is refused", func(fix string, args ...string) {
	_, stderr := shellFor(cluster.Config()).run(exitUsage, args...)
	Expect(stderr).To(ContainSubstring(fix))
},
	Entry("only a type", "give one object as TYPE/NAME", "explain", "widgets"),
	Entry("two objects", "give one object", "explain", "widget/a", "widget/b"),
	Entry("no time to answer", "set --answer-timeout", "timers", "--answer-timeout=0"),
	Entry("a bad namespace", "set --operator-namespace", "explain", "widget/a", "--operator-namespace=a/b"),
	Entry("a pause of no length", "set --for", "pause", "widget/a", "--for=0"),
	Entry("a reason of two lines", "set --reason to one line", "pause", "widget/a", "--reason=a\nb"),
	Entry("no field manager", "1 to 128 printable", "pause", "widget/a", "--field-manager="),
)

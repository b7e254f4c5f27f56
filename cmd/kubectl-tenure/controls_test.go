package main

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("An object's timers", func() {
	var (
		namespace string
		sh        shell
		mu        sync.Mutex
		runs      []string
	)
	allow := func(verbs ...string) tenuretest.Grant {
		return tenuretest.Grant{Namespace: namespace, Rules: []rbacv1.PolicyRule{testkit.Rule(testapi.Widgets, verbs...)}}
	}
	named := func(name string) *testapi.Widget {
		return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	}
	annotations := func(name string) map[string]string {
		obj := named(name)
		Expect(cluster.Client().Get(context.Background(), client.ObjectKeyFromObject(obj), obj)).To(Succeed())
		return obj.Annotations
	}
	ran := func() []string {
		mu.Lock()
		defer mu.Unlock()
		return append([]string{}, runs...)
	}
	// operate starts timers that run only when they are asked to.
	operate := func(work map[string]timers.Func[*testapi.Widget]) {
		options := testkit.ManagerOptions(testapi.Scheme())
		options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
		mgr := must(ctrl.NewManager(cluster.Config(), options))
		var started []*timers.Timer[*testapi.Widget]
		for name, fn := range work {
			timer := must(timers.New(mgr, &testapi.Widget{}, func(ctx context.Context, obj *testapi.Widget) error {
				mu.Lock()
				runs = append(runs, name+" "+obj.Name)
				mu.Unlock()
				return fn(ctx, obj)
			}, timers.Options[*testapi.Widget]{
				Name: name, Schedule: must(timers.Cron("0 0 29 2 *", nil)), Controls: true, DisableEvents: true, Retry: timers.Retry{Limit: -1}, Grace: time.Millisecond,
			}))
			Expect(mgr.Add(timer)).To(Succeed())
			started = append(started, timer)
		}
		DeferCleanup(testkit.Run(mgr))
		for _, timer := range started {
			Eventually(timer.Status).Should(HaveField("State", timers.StateActive))
		}
	}
	succeed := func(context.Context, *testapi.Widget) error { return nil }
	hang := func(ctx context.Context, _ *testapi.Widget) error { <-ctx.Done(); return ctx.Err() }

	BeforeEach(func(ctx SpecContext) {
		namespace, runs = must(cluster.NewNamespace(ctx, "controls", nil)), nil
		for name, team := range map[string]string{"a": "x", "b": "x", "c": "y"} {
			obj := named(name)
			obj.Labels = map[string]string{"team": team}
			Expect(cluster.Client().Create(ctx, obj)).To(Succeed())
		}
		sh = shellWith(ctx, allow("get", "list", "patch"))
	})

	It("are paused and unpaused, all or by name", func() {
		for _, step := range [][]string{
			{"widget/a is paused for backup", "backup", "pause", "widget/a", "--timer=backup"},
			{"widget/a is paused for backup,ping,verify", "backup,ping,verify", "pause", "Widget", "a", "--timer=verify,ping,backup"},
			{"widget/a is paused for backup,verify", "backup,verify", "unpause", "widgets.test.tenure.dev/a", "--timer=ping"},
			{"widget/a is paused", "true", "pause", "widgets.v1.test.tenure.dev/a"},
			{"widget/a is paused (unchanged)", "true", "pause", "widget/a", "--timer=ping"},
		} {
			stdout, _ := sh.run(exitOK, append(step[2:], "-n", namespace)...)
			Expect(lines(stdout)).To(Equal(step[:1]))
			Expect(annotations("a")).To(Equal(map[string]string{timers.PausedAnnotation: step[1]}))
		}
		_, stderr := sh.run(exitFailure, "unpause", "widget/a", "--timer=ping", "-n", namespace)
		Expect(stderr).To(ContainSubstring("without --timer"))

		stdout, _ := sh.run(exitOK, "unpause", "widgets", "-l", "team=x", "-n", namespace, "-o", "json")
		Expect(parse(stdout)["items"]).To(HaveExactElements(
			value{"kind": "Widget", "namespace": namespace, "name": "a", "paused": "", "changed": true}, has(value{"name": "b", "changed": false})))
		Expect(annotations("a")).To(BeEmpty())
	})

	pauseWhileAnotherDoes := func(flag string) {
		GinkgoHelper()
		proxy := must(cluster.NewProxy(cluster.Config()))
		DeferCleanup(proxy.Close)
		stall := proxy.Stall(tenuretest.Match{Verbs: []string{"patch"}})
		first := shellFor(proxy.Config()).start("pause", "widget/a", flag, "--force", "-n", namespace)
		Eventually(stall.Hits).ShouldNot(BeZero())
		sh.run(exitOK, "pause", "widget/a", "--timer=verify", "-n", namespace)
		stall.Heal()
		finish(first, exitOK)
	}

	It("keep a pause that someone else adds at the same moment", func() {
		pauseWhileAnotherDoes("--timer=backup")
		Expect(annotations("a")).To(HaveKeyWithValue(timers.PausedAnnotation, "verify,backup"))
	})

	It("keep it too beside a pause that ends", func() {
		pauseWhileAnotherDoes("--for=2h")
		pauses := must(controls.ReadPauses(annotations("a")))
		Expect(pauses).To(ContainElement(controls.PauseEntry{Timer: "verify"}))
	})

	It("run once each, and the command exits with the worst result", func() {
		operate(map[string]timers.Func[*testapi.Widget]{
			"backup": func(ctx context.Context, obj *testapi.Widget) error {
				// On a slow machine, the command would otherwise not learn of the other timer in time.
				for obj.Name == "c" && timers.Latest(ctx, obj).Annotations["handled.tenure.dev/verify"] == "" && ctx.Err() == nil {
					time.Sleep(10 * time.Millisecond)
				}
				return nil
			},
			"verify": func(context.Context, *testapi.Widget) error {
				time.Sleep(2 * otherTimersWait)
				return errors.New("no\x1b[2J space")
			},
		})
		stdout, _ := sh.run(exitOK, "run", "widgets", "-l", "team=x", "--timer=backup", "--wait", "-n", namespace)
		Expect(lines(stdout)).To(Equal([]string{"widget/a: backup Succeeded", "widget/b: backup Succeeded"}))
		stdout, stderr := sh.run(exitRunFailed, "run", "widget/c", "--wait", "-n", namespace)
		Expect(lines(stdout)).To(Equal([]string{"widget/c: backup Succeeded", `widget/c: verify Failed: no\x1b[2J space`}))
		Expect(stderr).To(ContainSubstring("the run failed for 1 object"))
		Expect(ran()).To(ConsistOf("backup a", "backup b", "backup c", "verify c"))
	})

	It("get a request that no operator has answered once one starts", func() {
		stdout, stderr := sh.run(exitUnanswered, "run", "widget/a", "--wait", "--answer-timeout=1s", "-n", namespace, "-o", "json")
		Expect(stderr).To(ContainSubstring("no operator answered"))
		Expect(parse(stdout)).To(has(value{"request": annotations("a")[timers.RunNowAnnotation], "items": ConsistOf(has(value{"result": "Unanswered"}))}))
		stdout, _ = sh.run(exitOK, "run", "widget/b", "-n", namespace)
		Expect(stdout).To(Equal("widget/b: a run is requested\n"))
		operate(map[string]timers.Func[*testapi.Widget]{"backup": succeed})
		Eventually(ran).Should(ConsistOf("backup a", "backup b"))
	})

	It("are awaited through an outage, but not once the object or the request is gone", func(ctx SpecContext) {
		operate(map[string]timers.Func[*testapi.Widget]{"backup": hang})
		proxy := must(cluster.NewProxy(cluster.Config()))
		DeferCleanup(proxy.Close)
		session := shellFor(proxy.Config()).start("run", "widget/a", "widget/b", "--wait", "-n", namespace)
		Eventually(session.Err).Should(gbytes.Say("Waiting for 2 objects"))
		outage := proxy.Fail(tenuretest.Match{}, http.StatusServiceUnavailable)
		Eventually(outage.Hits).Should(BeNumerically(">", 1))
		Expect(cluster.Client().Delete(ctx, named("a"))).To(Succeed())
		stdout, _ := sh.run(exitNoResult, "run", "widget/b", "--wait", "--timeout=5s", "-n", namespace)
		Expect(stdout).To(Equal("widget/b: backup Accepted\n"))
		outage.Heal()
		stdout, _ = finish(session, exitNoResult)
		Expect(lines(stdout)).To(Equal([]string{"widget/a: deleted before there was a result", "widget/b: someone replaced or removed the request"}))
	})

	It("are left alone if an object or a permission is missing", func(ctx SpecContext) {
		for want, args := range map[string][]string{
			`"z" not found in namespace`: {"pause", "widget/a", "widget/z"},
			`no type "widgit"`:           {"run", "widgit/a"},
			"no widgets match":           {"unpause", "widgets", "-l", "team=z"},
		} {
			_, stderr := sh.run(exitNotFound, append(args, "-n", namespace)...)
			Expect(stderr).To(ContainSubstring(want))
		}
		_, stderr := shellWith(ctx, allow("get")).run(exitDenied, "run", "widget/a", "-n", namespace)
		Expect(stderr).To(ContainSubstring("You need get and patch on widgets.test.tenure.dev in namespace " + namespace))
		Expect(annotations("a")).To(BeEmpty())
	})
})

var _ = DescribeTable("A command for timers refuses a mistake", func(fix string, args ...string) {
	_, stderr := shellFor(cluster.Config()).run(exitUsage, args...)
	Expect(stderr).To(ContainSubstring(fix))
},
	Entry("only a type", "give either TYPE/NAME", "pause", "widgets"),
	Entry("an empty selector", "give either TYPE/NAME", "run", "widgets", "-l", " "),
	Entry("a name and a selector", "give either TYPE/NAME", "run", "widget/a", "-l", "team=x"),
	Entry("a namespace in the name", "use -n", "run", "widget/default/a"),
	Entry("two types", "one type", "pause", "widget/a", "gadget/a"),
	Entry("an empty timer", "set --timer", "unpause", "widget/a", "--timer="),
	Entry("a bad timer", "not the name of a timer", "run", "widget/a", "--timer=a;b"),
)

var _ = It("A request that a timer has recorded as withdrawn is not awaited", func() {
	var item runItem
	item.judge(map[string]string{"handled.tenure.dev/backup": `{"request":"1","result":"Withdrawn"}`}, "1", nil, time.Now())
	Expect(item.Result).To(Equal(runReplaced))
	Expect(item.done).To(BeTrue())
})

package tenuretest_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = Describe("A proxy", func() {
	var (
		namespace string
		proxy     *tenuretest.Proxy
		c         client.WithWatch
		creates   = tenuretest.Match{Verbs: []string{"create"}}
		watches   = tenuretest.Match{Verbs: []string{"watch"}}
	)
	BeforeEach(func(ctx SpecContext) {
		namespace = must(cluster.NewNamespace(ctx, "proxy", nil))
		proxy = must(cluster.NewProxy(must(cluster.NewUser(ctx, "proxied", widgetRights(namespace, "*"))).Config()))
		DeferCleanup(proxy.Close)
		c = clientFor(proxy.Config())
	})
	watchFrom := func(ctx context.Context, resourceVersion string) <-chan watch.Event {
		GinkgoHelper()
		watcher := must(c.Watch(ctx, &testapi.WidgetList{}, &client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: resourceVersion}}))
		DeferCleanup(watcher.Stop)
		return watcher.ResultChan()
	}
	create := func(ctx context.Context, name string) <-chan error {
		result := make(chan error, 1)
		go func() { result <- c.Create(ctx, widget(namespace, name)) }()
		return result
	}
	stored := func(ctx context.Context, name string) error {
		return get(ctx, cluster.Client(), widget(namespace, name))
	}

	It("records each request under its RBAC verb", func(ctx SpecContext) {
		w := widget(namespace, "w")
		Expect(c.Create(ctx, w)).To(Succeed())
		Expect(get(ctx, c, w)).To(Succeed())
		Expect(c.Update(ctx, w)).To(Succeed())
		Expect(c.Patch(ctx, w, client.MergeFrom(w))).To(Succeed())
		Expect(c.List(ctx, &testapi.WidgetList{}, client.InNamespace(namespace), client.MatchingFields{"metadata.name": "w"})).To(Succeed())
		watchFrom(ctx, "")
		Expect(c.Delete(ctx, w)).To(Succeed())
		Expect(c.DeleteAllOf(ctx, w, client.InNamespace(namespace))).To(Succeed())

		var verbs []string
		for _, request := range proxy.Requests(tenuretest.Match{Path: "/widgets"}) {
			verbs = append(verbs, request.Verb)
		}
		Expect(verbs).To(HaveExactElements("create", "get", "update", "patch", "list", "watch", "delete", "deletecollection"))
		Expect(proxy.Count(tenuretest.Match{Path: "metadata.name=w"})).To(Equal(1))
		Expect(proxy.Answered(creates, http.StatusCreated)).To(Equal(1))
		Expect(proxy.Open(watches)).To(Equal(1))
		Expect(proxy.Connections()).To(Equal(1))
	})

	It("fails matching requests in turn, as often as asked, and no others", func(ctx SpecContext) {
		unavailable := proxy.Fail(tenuretest.Match{Verbs: creates.Verbs, Times: 2}, http.StatusServiceUnavailable)
		conflict := proxy.Fail(creates, http.StatusConflict)
		Expect(get(ctx, c, widget(namespace, "w"))).To(beNotFound)
		Expect(<-create(ctx, "w")).To(MatchError(apierrors.IsServiceUnavailable, "IsServiceUnavailable"))
		Expect(<-create(ctx, "w")).To(MatchError(apierrors.IsServiceUnavailable, "IsServiceUnavailable"))
		Expect(<-create(ctx, "w")).To(MatchError(apierrors.IsConflict, "IsConflict"))
		Expect([]int{unavailable.Hits(), conflict.Hits()}).To(Equal([]int{2, 1}))

		proxy.Heal()
		conflict.Heal()
		Expect(<-create(ctx, "w")).To(Succeed())
	})

	It("throttles with a Retry-After that client-go honours", func(ctx SpecContext) {
		proxy.Throttle(tenuretest.Match{Times: 1}, 500*time.Millisecond)
		Expect(<-create(ctx, "w")).To(Succeed())
		requests := proxy.Requests(creates)
		Expect(requests).To(HaveExactElements(HaveField("Code", 429), HaveField("Code", 201)))
		Expect(requests[1].Time.Sub(requests[0].Time)).To(BeNumerically(">=", time.Second))
	})

	It("cuts open watches and new requests", func(ctx SpecContext) {
		events := watchFrom(ctx, "")
		fault := proxy.Cut(tenuretest.Match{})
		Eventually(events).Should(BeClosed())
		Expect(<-create(ctx, "w")).NotTo(Succeed())
		Expect(stored(ctx, "w")).To(beNotFound)
		fault.Heal()
		Expect(<-create(ctx, "w")).To(Succeed())
		Expect(proxy.Connections()).To(BeNumerically(">", 1))
	})

	DescribeTable("silences an open watch and a new request until it is healed", func(ctx SpecContext, inject func() *tenuretest.Fault) {
		events := watchFrom(ctx, "")
		fault := inject()
		Expect(cluster.Client().Create(ctx, widget(namespace, "seen-late"))).To(Succeed())
		result := create(ctx, "sent-late")
		Eventually(fault.Hits).Should(BeNumerically(">=", 2))
		Consistently(events, 300*time.Millisecond).ShouldNot(Receive())
		Expect(stored(ctx, "sent-late")).To(beNotFound)

		fault.Heal()
		Eventually(events).Should(Receive(HaveField("Object", HaveField("Name", "seen-late"))))
		Eventually(result).Should(Receive(Succeed()))
	},
		Entry("with a stall", func() *tenuretest.Fault { return proxy.Stall(tenuretest.Match{}) }),
		Entry("with a blackhole", func() *tenuretest.Fault { return proxy.Blackhole() }),
	)

	It("delays a request before the server acts, and a reply after", func(ctx SpecContext) {
		proxy.Delay(tenuretest.Match{Times: 1}, 300*time.Millisecond)
		start := time.Now()
		Expect(<-create(ctx, "slow")).To(Succeed())
		Expect(time.Since(start)).To(BeNumerically(">=", 300*time.Millisecond))

		fault := proxy.DelayReply(creates, time.Hour)
		result := create(ctx, "w")
		Eventually(stored).WithArguments(ctx, "w").Should(Succeed())
		Expect(result).NotTo(Receive())
		fault.Heal()
		Eventually(result).Should(Receive(Succeed()))
	})

	Describe("with a lag", func() {
		named := func(name string) OmegaMatcher { return HaveField("Object", HaveField("Name", name)) }

		DescribeTable("delivers each event late and in order, and does not add the delays up", func(ctx SpecContext, alreadyOpen bool) {
			// Delays that added up would outlast the wait for all events.
			const lag, count = time.Second, 100
			var events <-chan watch.Event
			if alreadyOpen {
				events = watchFrom(ctx, "")
			}
			fault := proxy.Lag(tenuretest.Match{Path: "/widgets"}, lag)
			if !alreadyOpen {
				events = watchFrom(ctx, "")
			}
			sent := make(chan time.Time, count)
			go func() {
				defer GinkgoRecover()
				for i := range count {
					sent <- time.Now()
					Expect(cluster.Client().Create(ctx, widget(namespace, fmt.Sprintf("w%03d", i)))).To(Succeed())
				}
			}()
			waiting, cancel := context.WithTimeout(ctx, lag*count/2)
			defer cancel()
			for i := range count {
				var event watch.Event
				select {
				case event = <-events:
				case <-waiting.Done():
				}
				Expect(event).To(named(fmt.Sprintf("w%03d", i)))
				Expect(time.Since(<-sent)).To(BeNumerically(">=", lag))
			}
			Expect(fault.Hits()).To(Equal(1))
		},
			Entry("on an open watch", true),
			Entry("on a new watch", false),
		)

		It("leaves other requests alone, and releases what it holds when it is healed", func(ctx SpecContext) {
			fault := proxy.Lag(tenuretest.Match{}, time.Hour)
			events := watchFrom(ctx, "")
			Expect(<-create(ctx, "a")).To(Succeed())
			Expect(<-create(ctx, "b")).To(Succeed())
			Expect(c.List(ctx, &testapi.WidgetList{}, client.InNamespace(namespace))).To(Succeed())
			Consistently(events, 300*time.Millisecond).ShouldNot(Receive())
			Expect(fault.Hits()).To(Equal(1))

			fault.Heal()
			Expect(<-create(ctx, "c")).To(Succeed())
			for _, name := range []string{"a", "b", "c"} {
				Eventually(events).Should(Receive(named(name)))
			}
		})

		It("loses what it holds when the watch is cut", func(ctx SpecContext) {
			proxy.Lag(watches, time.Hour)
			events := watchFrom(ctx, "")
			Expect(<-create(ctx, "w")).To(Succeed())
			Consistently(events, 100*time.Millisecond).ShouldNot(Receive())
			proxy.Cut(watches)
			for event := range events {
				Expect(event.Type).To(Equal(watch.Error))
			}
		})
	})

	It("loses the reply to a request that took effect", func(ctx SpecContext) {
		proxy.DropReply(creates)
		Expect(<-create(ctx, "w")).NotTo(Succeed())
		Expect(stored(ctx, "w")).To(Succeed())
	})

	It("has the server expire a watch that resumes", Serial, func(ctx SpecContext) {
		Expect(proxy.ExpireWatches(ctx, watches, nil)).To(MatchError(ContainSubstring("Options.Uncached")))

		w := widget(namespace, "w")
		Expect(c.Create(ctx, w)).To(Succeed())
		events := watchFrom(ctx, w.ResourceVersion)
		Expect(proxy.ExpireWatches(ctx, watches, func() {
			_, open := <-events
			Expect(open).To(BeFalse(), "the watch should end with no error event")
		})).To(Succeed())

		var event watch.Event
		Eventually(watchFrom(ctx, w.ResourceVersion)).Should(Receive(&event))
		Expect(apierrors.FromObject(event.Object)).To(MatchError(apierrors.IsResourceExpired, "IsResourceExpired"))
		Expect(proxy.Answered(watches, http.StatusGone)).To(Equal(1))
	})

	It("passes a client certificate on only if the client presents it", func(ctx SpecContext) {
		adminProxy := must(cluster.NewProxy(cluster.Config()))
		DeferCleanup(adminProxy.Close)
		Expect(whoAmI(ctx, adminProxy.Config())).To(Equal("admin"))
		Expect(whoAmI(ctx, rest.AnonymousClientConfig(adminProxy.Config()))).Error().To(MatchError(ContainSubstring("system:anonymous")))
	})

	It("leaves no connection to the server when it closes on open watches", func(ctx SpecContext) {
		before := goleak.IgnoreCurrent()
		for range 10 {
			closing := must(cluster.NewProxy(proxy.Config()))
			c = clientFor(closing.Config())
			watcher := must(c.Watch(ctx, &testapi.WidgetList{}, client.InNamespace(namespace)))
			closing.Close()
			watcher.Stop()
		}
		Eventually(func() string { return fmt.Sprint(goleak.Find(before)) }).ShouldNot(ContainSubstring("readLoop"))
	})

	It("refuses a fault that could never happen", func() {
		Expect(func() { proxy.Cut(tenuretest.Match{Verbs: []string{"GET"}}) }).To(PanicWith(ContainSubstring(`Match.Verbs has "GET"`)))
		Expect(func() { proxy.Count(tenuretest.Match{Verbs: []string{"*"}}) }).To(PanicWith(ContainSubstring("use none for all")))
		Expect(func() { proxy.Lag(creates, time.Second) }).To(PanicWith(ContainSubstring("only watches")))
		Expect(func() { proxy.Fail(creates, http.StatusOK) }).To(PanicWith(ContainSubstring("400 to 599")))
	})

	It("closes while it holds requests", func(ctx SpecContext) {
		fault := proxy.Stall(creates)
		result := create(ctx, "w")
		Eventually(fault.Hits).Should(Equal(1))
		proxy.Blackhole()
		proxy.Close()
		Eventually(result).Should(Receive(HaveOccurred()))
		Expect(stored(ctx, "w")).To(beNotFound)
	})
})

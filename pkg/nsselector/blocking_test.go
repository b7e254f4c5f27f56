package nsselector_test

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

// hookedSelector calls its hook before it matches labels that have "hook" set to this spec's group.
type hookedSelector struct {
	labels.Selector
	group string
	hook  func()
}

func (s hookedSelector) Matches(set labels.Labels) bool {
	if set.Get("hook") == s.group {
		s.hook()
	}
	return s.Selector.Matches(set)
}

func setHook(obj client.Object) {
	GinkgoHelper()
	patch(obj, `{"metadata":{"labels":{"hook":%q}}}`, group)
}

var _ = inBothModes("An adopter's code", func() {
	var (
		home    string
		opts    nsselector.Options
		blocked *atomic.Int32
		block   func()
		unblock func()
	)
	BeforeEach(func() {
		home, opts = newNamespace(), nsselector.Options{Labels: inGroup()}
		calls, released := &atomic.Int32{}, make(chan struct{})
		blocked, unblock = calls, sync.OnceFunc(func() { close(released) })
		block = func() {
			calls.Add(1)
			<-released
		}
	})

	// expectReadsAndEvents checks the calls, the reads and the events that blocked code must not hold up.
	expectReadsAndEvents := func(op *operator, heard *events) {
		GinkgoHelper()
		widget := newWidget(home, "probe")
		Eventually(inBackground(func() error {
			op.Status()
			op.departureOf(home)()
			return op.cache.(seam.Server).CanServe()
		}), 20*time.Second).Should(Receive(Succeed()))
		Eventually(heard.all, 20*time.Second).Should(ContainElement("add probe"))
		Expect(op.get(widget)).To(Succeed())
		Expect(op.list(nsselector.AllowPartial())).To(ContainElement("probe"))
	}
	expectService := func(op *operator, heard *events) {
		GinkgoHelper()
		expectReadsAndEvents(op, heard)
		newWidget(newNamespace(), "joined")
		Eventually(heard.all).Should(ContainElement("add joined"))
	}
	start := func(op *operator) *events {
		GinkgoHelper()
		heard := op.listen(&testapi.Widget{})
		Eventually(op.start().ready).Should(Succeed())
		DeferCleanup(unblock)
		return heard
	}

	DescribeTable("holds up neither the election nor reads and events when it blocks in Matches", func(inHandOver bool) {
		name := newNamespace()
		if inHandOver {
			opts.HandOver = hookedSelector{labels.Everything(), group, block}
		} else {
			opts.Labels = hookedSelector{inGroup(), group, block}
		}
		op := newOperator(everywhere.Config(), opts)
		heard := start(op)
		patch(namespace(name), `{"metadata":{"labels":{"group":null,"hook":%q}}}`, group)
		Eventually(blocked.Load).ShouldNot(BeZero())

		expectReadsAndEvents(op, heard)
		Expect(op.Selected(name)).To(BeTrue())
		unblock()
		Eventually(op.Namespaces).ShouldNot(ContainElement(name))
		Expect(op.Status().LastError).To(Succeed())
	},
		Entry("of Labels", false),
		Entry("of HandOver", true),
	)

	It("holds up only its own List when it blocks in that List's selector", func() {
		setHook(newWidget(home, "a"))
		op := newOperator(everywhere.Config(), opts)
		heard := start(op)
		listed := inBackground(func() error {
			_, err := op.list(client.MatchingLabelsSelector{Selector: hookedSelector{labels.Everything(), group, block}})
			return err
		})
		Eventually(blocked.Load).ShouldNot(BeZero())
		expectService(op, heard)
		unblock()
		Eventually(listed).Should(Receive(Succeed()))
	})

	It("holds up only its own List when it blocks in an index that the List builds", func() {
		widget := newWidget(home, "a")
		op := newOperator(everywhere.Config(), opts)
		heard := start(op)
		var first atomic.Bool
		Expect(op.cache.IndexField(ctx, widget, "value", func(obj client.Object) []string {
			if !first.Swap(true) {
				block()
			}
			return widgetValue(obj)
		})).To(Succeed())
		var names []string
		listed := inBackground(func() (err error) {
			names, err = op.list(client.InNamespace(home), client.MatchingFields{"value": ""})
			return err
		})
		Eventually(blocked.Load).ShouldNot(BeZero())
		expectService(op, heard)
		unblock()
		Eventually(listed).Should(Receive(Succeed()))
		Expect(names).To(ConsistOf("a", "probe"))
	})

	It("holds up nothing when it blocks in the logger", func() {
		selector := newSelector(opts)
		op := &operator{Selector: selector, cache: must(selector.NewCache(everywhere.Config(), cache.Options{Scheme: scheme}))}
		heard := op.listen(&testapi.Widget{})
		DeferCleanup(testkit.Run(manager.RunnableFunc(func(ctx context.Context) error {
			return op.cache.Start(logf.IntoContext(ctx, funcr.New(func(_, _ string) { block() }, funcr.Options{})))
		})))
		DeferCleanup(unblock)
		Eventually(blocked.Load).ShouldNot(BeZero())
		Eventually(inBackground(func() error { op.cache.WaitForCacheSync(ctx); return nil }), 20*time.Second).Should(Receive())
		Eventually(op.ready).Should(Succeed())
		expectService(op, heard)
	})
})

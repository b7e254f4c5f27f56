package await_test

import (
	"context"
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
)

var _ = Describe("A wait for a set", func() {
	var (
		f    *fixture
		team []client.ListOption
	)
	BeforeEach(func(ctx SpecContext) {
		f = newFixture(ctx, "list", "watch")
		team = []client.ListOption{client.InNamespace(f.namespace), client.MatchingLabels{"team": "a"}}
		f.create(ctx, "outsider")
	})
	join := func(ctx context.Context, names ...string) {
		for _, name := range names {
			widget := f.named(name)
			widget.Labels = map[string]string{"team": "a"}
			Expect(cluster.Client().Create(ctx, widget)).To(Succeed())
		}
	}
	untilAllDone := func(ctx context.Context, list *testapi.WidgetList, expect await.AtLeast) <-chan error {
		return background(func() error { return await.UntilAll(ctx, f.waiter, list, expect, isDone, team...) })
	}

	It("needs all members done at one moment, as they join, relapse and leave", func(ctx SpecContext) {
		join(ctx, "b", "a")
		var list testapi.WidgetList
		result := untilAllDone(ctx, &list, 1)
		f.watching()
		f.set(ctx, "a", "done")
		f.set(ctx, "a", "relapsed")
		f.set(ctx, "b", "done")
		join(ctx, "c")
		f.set(ctx, "a", "done")
		Eventually(f.seen).Should(HaveLen(7))
		Consistently(result).ShouldNot(Receive())
		f.patch(ctx, "c", `{"metadata":{"labels":null}}`)
		Eventually(result).Should(Receive(Succeed()))
		Expect(list.Items).To(HaveExactElements(HaveField("Name", "a"), HaveField("Name", "b")))
	})

	It("takes an empty set for success only if told to", func(ctx SpecContext) {
		list := &testapi.WidgetList{}
		Expect(await.UntilAll(ctx, f.waiter, list, await.AllowEmpty, isDone, team...)).To(Succeed())
		Expect(await.AllDeleted(ctx, f.waiter, list, await.AllowEmpty, team...)).To(Succeed())
		Expect(await.AllDeleted(ctx, f.waiter, list, await.AtLeast(1), team...)).To(MatchError(await.ErrTooFew))

		result := untilAllDone(ctx, list, 2)
		f.watching()
		join(ctx, "a")
		f.set(ctx, "a", "done")
		Consistently(result).ShouldNot(Receive())
		join(ctx, "b")
		f.set(ctx, "b", "done")
		Eventually(result).Should(Receive(Succeed()))
	})

	It("sees deletions that a 410 hid", Serial, func(ctx SpecContext) {
		join(ctx, "a", "b")
		result := background(func() error { return await.AllDeleted(ctx, f.waiter, &testapi.WidgetList{}, 2, team...) })
		f.watching()
		Expect(f.proxy.ExpireWatches(ctx, watches, func() { f.delete(ctx, "a") })).To(Succeed())
		Eventually(f.gone).Should(HaveExactElements(HaveField("Object.Name", "a")))
		Expect(result).NotTo(Receive())
		f.delete(ctx, "b")
		Eventually(result).Should(Receive(Succeed()))
		Expect(f.proxy.Answered(watches, 410)).To(Equal(1))
	})

	It("fills unstructured and metadata-only lists", func(ctx SpecContext) {
		join(ctx, "a")
		f.patch(ctx, "a", `{"metadata":{"labels":{"done":"yes"}}}`)
		generic, partial := &unstructured.UnstructuredList{}, &metav1.PartialObjectMetadataList{}
		for _, list := range []client.ObjectList{generic, partial} {
			list.GetObjectKind().SetGroupVersionKind(testapi.GroupVersion.WithKind("WidgetList"))
			Expect(await.UntilAll(ctx, f.waiter, list, 1, isLabelled, team...)).To(Succeed())
		}
		Expect(generic.Items).To(HaveLen(1))
		Expect([]string{generic.Items[0].GetKind(), generic.Items[0].GetName()}).To(Equal([]string{"Widget", "a"}))
		Expect(partial.Items).To(HaveExactElements(And(HaveField("Kind", "Widget"), HaveField("Name", "a"))))
	})

	It("names the member that failed, and those that held it up", func(ctx SpecContext) {
		join(ctx, "a", "b", "c", "d", "e")
		var list testapi.WidgetList
		broken := errors.New("broken")
		err := await.UntilAll(ctx, f.waiter, &list, 1, func(w *testapi.Widget) (bool, error) {
			if w.Name == "b" {
				return false, broken
			}
			return w.Name == "a", nil
		}, team...)
		Expect(err).To(MatchError(broken))
		Expect(err).To(MatchError(MatchRegexp(`with "team=a": "b": broken; last seen: 5 matching of at least 1 expected, 4 not done, "b" .* "d" .* and 1 more$`)))
		Expect(list.Items).To(HaveLen(5))
	})

	It("fails at once on a selector that the server rejects", func(ctx SpecContext) {
		err := await.AllDeleted(ctx, f.waiter, &testapi.WidgetList{}, await.AllowEmpty, client.InNamespace(f.namespace), client.MatchingFields{"spec.value": "x"})
		Expect(err).To(MatchError(apierrors.IsBadRequest, "IsBadRequest"))
		Expect(f.proxy.Count(lists)).To(Equal(1))
	})
})

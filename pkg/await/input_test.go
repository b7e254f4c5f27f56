package await_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
)

func TestBadInputFailsBeforeAnyRequest(t *testing.T) {
	inBubble(t, "and names the fix", func(g Gomega, s *scripted) {
		ctx, w, list := context.Background(), s.waiter(), &testapi.WidgetList{}
		at := func(obj client.Object, namespace, name string) client.Object {
			obj.SetNamespace(namespace)
			obj.SetName(name)
			return obj
		}
		allDeleted := func(opt client.ListOption) error { return await.AllDeleted(ctx, w, list, await.AllowEmpty, opt) }
		with := func(opts await.Options) error { return await.Deleted(ctx, w.With(opts), someWidget()) }
		_, noManager := await.New(nil)
		_, noConfig := await.NewForConfig(nil, scheme)

		for _, c := range []struct {
			err  error
			want string
		}{
			{noManager, "the manager is nil"},
			{noConfig, "the config is nil"},
			{await.Deleted(ctx, nil, someWidget()), "the Waiter is nil"},
			{await.AllDeleted(ctx, &await.Waiter{}, list, 1), "the Waiter is nil or zero"},
			{await.Deleted(ctx, w, nil), "the object is nil"},
			{await.Until(ctx, w, (*testapi.Widget)(nil), isDone), "the object is nil"},
			{await.Until(ctx, w, &testapi.Widget{}, isDone), "set metadata.name"},
			{await.Until(ctx, w, someWidget(), nil), "the condition is nil"},
			{await.Until(ctx, w, someWidget(), await.AllOf[*testapi.Widget]()), "with no member"},
			{await.Until(ctx, w, someWidget(), await.AnyOf(isDone, nil)), "or a nil one"},
			{await.Deleted(ctx, must(await.NewForConfig(s.config(), runtime.NewScheme())), someWidget()), "add the type to the scheme"},
			{await.Deleted(ctx, must(await.NewForConfig(s.config(), nil)), someWidget()), "add the type to the scheme"},
			{await.Deleted(ctx, w, at(&metav1.PartialObjectMetadata{}, "ns", "w")), "set apiVersion and kind"},
			{await.Deleted(ctx, w, at(someWidget(), "ns", "a/status")), `the name "a/status" is invalid`},
			{await.Deleted(ctx, w, at(someWidget(), "..", "w")), `the namespace ".." is invalid`},
			{await.Deleted(ctx, w, at(metadataObject(schema.GroupVersionKind{Version: "v1", Kind: "\xff"}), "ns", "w")), "must be UTF-8"},
			{await.AllDeleted(ctx, w, nil, 1), "the list is nil"},
			{await.AllDeleted(ctx, w, list, -1), "AtLeast is -1"},
			{await.UntilAll[*testapi.Widget](ctx, w, list, 1, nil), "the condition is nil"},
			{await.UntilAll(ctx, w, &corev1.PodList{}, 1, isDone), "takes *testapi.Widget, but *v1.PodList holds *v1.Pod"},
			{allDeleted(client.Limit(1)), "Limit or Continue"},
			{allDeleted(client.MatchingLabels{"team": "a,tier=b"}), "the label selector is invalid"},
			{allDeleted(client.MatchingLabelsSelector{Selector: labels.Nothing()}), "the label selector can match nothing"},
			{allDeleted(client.MatchingFieldsSelector{Selector: fields.Nothing()}), "the field selector can match nothing"},
			{with(await.Options{MaxSilence: time.Second}), "Options.MaxSilence is 1s"},
			{with(await.Options{RefusalTimeout: -1}), "Options.RefusalTimeout"},
			{with(await.Options{PollInterval: -1}), "Options.PollInterval"},
		} {
			g.Expect(c.err).To(MatchError(ContainSubstring(c.want)))
		}
		g.Expect(s.requests).To(BeEmpty())
	})
}

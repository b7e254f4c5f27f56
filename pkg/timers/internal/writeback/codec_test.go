package writeback

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

type withPointer struct {
	metav1.PartialObjectMetadata `json:",inline"`
	Observed                     *testapi.Status `json:"status,omitempty"`
}

type withEmbedded struct {
	withPointer `json:",inline"`
}

func TestAStatusIsReadAndSetInEveryRepresentation(t *testing.T) {
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(gvk)
	for _, obj := range []client.Object{&widget{}, &corev1.Pod{}, raw, &withPointer{}, &withEmbedded{}} {
		g, codec := NewWithT(t), newCodec(obj)
		g.Expect(HasStatus(obj)).To(BeTrue())
		obj.SetName("a")
		obj = must(codec.withStatus(obj, fields{"message": "old", "observedGeneration": int64(1)}))
		obj = must(codec.withStatus(obj, fields{"message": "new"}))
		g.Expect(codec.statusOf(obj)).To(Equal(fields{"message": "new"}), "%T", obj)
		g.Expect(obj.GetName()).To(Equal("a"))
		g.Expect(codec.statusOf(must(codec.withStatus(obj, nil)))).To(BeEmpty(), "%T", obj)
	}
}

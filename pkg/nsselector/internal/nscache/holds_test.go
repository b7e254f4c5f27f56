package nscache

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestVersionsOfAKindShareTheirHoldsAndHolders(t *testing.T) {
	g := NewWithT(t)
	widgets := schema.GroupKind{Group: "example.com", Kind: "Widget"}
	var registry HoldRegistry
	g.Expect(registry.Add(widgets.WithVersion("v1"), "example.com/a")).To(BeTrue())
	earlier := registry.Current()
	g.Expect(registry.Add(widgets.WithVersion("v2"), "example.com/a")).To(BeFalse())
	g.Expect(registry.Add(widgets.WithVersion("v2"), "example.com/b")).To(BeTrue())
	g.Expect([]int{earlier.Count(), registry.Current().Count()}).To(Equal([]int{1, 2}))

	var found Findings
	held := &metav1.ObjectMeta{Name: "held", Finalizers: []string{"other.io/x", "example.com/b"}, DeletionTimestamp: new(metav1.Now())}
	found.Add(registry.Current()[widgets], held)
	found.Add(registry.Current()[widgets], held)
	g.Expect(found.MayGrow).To(BeFalse())
	found.Add(registry.Current()[widgets], &metav1.ObjectMeta{Name: "free", Finalizers: []string{"other.io/x"}})
	found.Sort()
	g.Expect(found).To(Equal(Findings{Holders: []Holder{{Kind: widgets, Name: "held", Finalizer: "example.com/b"}}, MayGrow: true}))
}

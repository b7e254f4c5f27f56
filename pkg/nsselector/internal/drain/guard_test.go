package drain

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
)

func TestTheFinalizerKeepsItsName(t *testing.T) {
	NewWithT(t).Expect(guardFinalizer(types.NamespacedName{Namespace: "system", Name: "served"})).To(Equal("tenure.dev/guard-f76613d503093f0a"))
}

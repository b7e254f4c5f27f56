package siblings

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

type fakeCache struct{ cache.Cache }

func TestOneCacheHasOneGroupEvenIfItIsWrapped(t *testing.T) {
	g := NewWithT(t)
	c := &fakeCache{}
	group := Of(c)
	g.Expect(group.Claim("a")).To(BeTrue())
	g.Expect(Of(c).Claim("a")).To(BeFalse())
	g.Expect(Of(struct{ cache.Cache }{c}).Budget()).To(BeIdenticalTo(group.Budget()))
	g.Expect(Of(&fakeCache{}).Claim("a")).To(BeTrue())
	g.Expect(group.Claim("b")).To(BeTrue())
}

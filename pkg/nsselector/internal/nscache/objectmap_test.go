package nscache

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAnObjectMapBehavesAsAGoMapAtAnySize(t *testing.T) {
	g := NewWithT(t)
	for names := 1; names <= 3*fewObjects; names++ {
		random, got, want := rand.New(rand.NewPCG(uint64(names), 0)), objectMap{}, map[string]client.Object{}
		for step := range 100 {
			if name := fmt.Sprint(random.IntN(names)); random.IntN(3) == 0 {
				got.delete(name)
				delete(want, name)
			} else {
				want[name] = pod("a", name, fmt.Sprint(step))
				got.set(name, want[name])
			}
			name := fmt.Sprint(random.IntN(names))
			g.Expect(got.get(name) == want[name] && got.len() == len(want) && maps.Equal(maps.Collect(got.all), want)).To(BeTrue(), "%d names, step %d", names, step)
		}
	}
}

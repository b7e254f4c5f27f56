package membership

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

func TestNoNamespaceWithWorkLeftIsLetGoAndNoForeignOneIsTaken(t *testing.T) {
	for bits := range 1 << 7 {
		bit := func(n int) bool { return bits>>n&1 == 1 }
		s := situation{exists: bit(0), matches: bit(1), terminating: bit(2), handedOver: bit(3), served: bit(4), holds: bit(5), guarded: bit(6)}
		v, ours := s.plan(), s.exists && s.served && !s.handedOver
		for promise, kept := range map[string]bool{
			"selected exactly if it exists and matches": (v == Serve) == (s.exists && s.matches),
			"Terminating stays":                         !ours || !s.terminating || v == Serve || v == KeepUntilDeleted,
			"holds are looked for":                      !ours || !s.holds || v == Serve || v == KeepUntilDeleted || v == Drain,
			"the guard gets to let go":                  !s.served || !s.guarded || v != Ignore,
			"one never served is not drained":           s.served || v == Serve || v == Ignore,
			"one handed over is not drained":            !s.handedOver || v != KeepUntilDeleted && v != Drain,
		} {
			if !kept {
				t.Errorf("%+v gives plan %d, which breaks: %s", s, v, promise)
			}
		}
	}
}

func TestPatternsAndLabelsCombine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name, set := rapid.SampledFrom([]string{"in", "out"}).Draw(t, "name"), labels.Set{"on": rapid.SampledFrom([]string{"yes", "no"}).Draw(t, "on")}
		either, byName, byLabel := rapid.Bool().Draw(t, "either"), name == "in", set["on"] == "yes"
		patterns, selector := []string{"in"}, labels.SelectorFromSet(labels.Set{"on": "yes"})
		want := byName && byLabel || either && (byName || byLabel)
		switch rapid.IntRange(0, 2).Draw(t, "criteria") {
		case 0:
			patterns, want = nil, byLabel
		case 1:
			selector, want = nil, byName
		}

		g := NewWithT(t)
		chosen, err := NewSelection(patterns, selector, either)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(chosen.matches(name, set)).To(Equal(want))
		g.Expect(chosen.onlyNames).To(Equal(selector == nil))
	})
}

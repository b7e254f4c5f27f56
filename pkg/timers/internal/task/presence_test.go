package task

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

func TestAFinalizerGoesOnlyIfNobodyWillRunTheObject(t *testing.T) {
	for name, c := range map[string]struct {
		state     Presence
		namespace seam.Departure
		want      writeback.Goal
	}{
		"deleted":                     {Wanted.AfterDelete(), seam.NotDeparted, writeback.Remove},
		"unmatched":                   {Observed(false), seam.NotDeparted, writeback.RemoveIfUnmatched},
		"unmatched in a hand-over":    {Observed(false), seam.HandedOver, writeback.Leave},
		"deselected":                  {Observed(true), seam.Deselected, writeback.Remove},
		"namespace deleted":           {Observed(true), seam.Deleted, writeback.Remove},
		"selected again":              {Observed(true), seam.NotDeparted, writeback.Leave},
		"selection unknown":           {Observed(true), seam.CacheStopped, writeback.Leave},
		"dropped":                     {AfterNamespaceLeft(seam.Deselected), seam.CacheStopped, writeback.Remove},
		"handed over, then forgotten": {AfterNamespaceLeft(seam.HandedOver).AfterDelete(), seam.CacheStopped, writeback.Leave},
		"cache stopped while wanted":  {Wanted.AfterCacheStopped(seam.NotDeparted, false), seam.NotDeparted, writeback.Leave},
		"cache stopped in a removal":  {unwanted.AfterCacheStopped(seam.NotDeparted, false), seam.NotDeparted, writeback.Remove},
		"cache stopped while behind":  {unwanted.AfterCacheStopped(seam.NotDeparted, true), seam.NotDeparted, writeback.Leave},
	} {
		NewWithT(t).Expect(c.state.FinalizerGoal(c.namespace)).To(Equal(c.want), name)
	}
}

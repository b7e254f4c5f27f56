package drain

import (
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// laterLooks are the pauses between the looks at a namespace that was dropped.
var laterLooks = []time.Duration{4 * time.Second, 15 * time.Second, time.Minute, 5 * time.Minute}

// lookAgain brings a dropped namespace back if a reconcile that was under way adds its finalizer late. Nothing
// tells a cache when a reconcile has ended.
func (d *Drains) lookAgain(namespace string, holding nscache.Holds) {
	ctx := d.Set.Context()
	for _, pause := range laterLooks {
		if !backoff.Sleep(ctx, pause) || d.Set.Get(namespace) != nil || d.polls.Wait(ctx) != nil {
			return
		}
		live, err := d.survey(ctx, namespace, holding)
		if len(live.Holders) > 0 {
			d.Set.AddUnfinished([]string{namespace})
			return
		}
		if !live.MayGrow && (err == nil || len(live.refused) > 0) {
			return
		}
	}
}

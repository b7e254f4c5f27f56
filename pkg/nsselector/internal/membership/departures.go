package membership

import (
	"sync"

	"k8s.io/utils/lru"

	"github.com/tenure-operator/tenure/internal/seam"
)

// rememberedLeavers bounds the memory that namespace churn can take.
const rememberedLeavers = 16384

// departures says of each namespace that is watched, or was recently, why it is not selected.
// Selected and Departure read the same entry, so they never disagree. Reads take no lock, and
// changes need Set.mu.
type departures struct {
	reasons sync.Map   // from name to seam.Departure
	dropped *lru.Cache // the names that are no longer watched
	// returning tells a removal from an eviction, since the LRU reports both.
	returning bool
}

func newDepartures() *departures {
	d := &departures{}
	d.dropped = lru.NewWithEvictionFunc(rememberedLeavers, func(name lru.Key, _ any) {
		if !d.returning {
			d.reasons.Delete(name)
		}
	})
	return d
}

func (d *departures) of(name string) seam.Departure {
	if name == "" {
		return seam.NotDeparted
	}
	if why, known := d.reasons.Load(name); known {
		return why.(seam.Departure)
	}
	return seam.CacheStopped
}

func (d *departures) knows(name string) bool {
	_, known := d.reasons.Load(name)
	return known
}

// forget is for a namespace that is watched.
func (d *departures) forget(name string) { d.reasons.Delete(name) }

func (d *departures) setWatched(name string, why seam.Departure) {
	d.reasons.Store(name, why)
	d.returning = true
	d.dropped.Remove(name)
	d.returning = false
}

func (d *departures) setDropped(name string, why seam.Departure) {
	d.reasons.Store(name, why)
	d.dropped.Add(name, nil)
}

// revise follows a dropped namespace, because work that began in it may still ask. A hand-over is
// not taken back: if the namespace loses that label, the deployment that served it last drains it.
func (d *departures) revise(name string, why seam.Departure) {
	if d.knows(name) && (why == seam.HandedOver || why == seam.Deleted) {
		d.reasons.Store(name, why)
	}
}

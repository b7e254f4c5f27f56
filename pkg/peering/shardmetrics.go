package peering

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure-operator/tenure/pkg/peering/internal/campaign"
)

type shardMetrics struct {
	active, catchingUp, draining, unowned, longestMove prometheus.Gauge
	terms                                              prometheus.Counter
	last                                               campaign.Report
}

func newShardMetrics(gauge func(name, help string, labels ...string) *prometheus.GaugeVec, counter func(name, help string, labels ...string) *prometheus.CounterVec) *shardMetrics {
	shards := gauge("tenure_peering_shards", "Shards that are granted to this replica, by what they are doing.", "state")
	return &shardMetrics{
		active:      shards.WithLabelValues(string(StateActive)),
		catchingUp:  shards.WithLabelValues(string(StateCatchingUp)),
		draining:    shards.WithLabelValues(string(StateDraining)),
		unowned:     gauge("tenure_peering_shards_unowned", "Shards that have no owner or a silent one, as far as this replica knows.").WithLabelValues(),
		longestMove: gauge("tenure_peering_shard_move_age_seconds", "How long this replica's slowest shard has been draining or catching up.").WithLabelValues(),
		terms:       counter("tenure_peering_shard_terms_total", "Terms of shards that this replica has begun.").WithLabelValues(),
	}
}

// set adds the differences, so that two peers in one process add up.
func (m *shardMetrics) set(now campaign.Report) {
	now.LongestMove = now.LongestMove.Truncate(time.Second) // whole numbers add up to exactly 0 again
	m.active.Add(float64(len(now.Active) - len(m.last.Active)))
	m.catchingUp.Add(float64(now.CatchingUp - m.last.CatchingUp))
	m.draining.Add(float64(now.Draining - m.last.Draining))
	m.unowned.Add(float64(now.Unowned - m.last.Unowned))
	m.longestMove.Add((now.LongestMove - m.last.LongestMove).Seconds())
	m.last = now
}

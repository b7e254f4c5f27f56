package peering

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// shardCounts is what a replica's shards are doing at one instant.
type shardCounts struct {
	active, catchingUp, draining, unowned int
	// longestMove is for how long the slowest shard has been draining or catching up.
	longestMove time.Duration
}

type shardMetrics struct {
	active, catchingUp, draining, unowned, longestMove prometheus.Gauge
	terms                                              prometheus.Counter
	last                                               shardCounts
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
func (m *shardMetrics) set(now shardCounts) {
	now.longestMove = now.longestMove.Truncate(time.Second) // whole numbers add up to exactly 0 again
	m.active.Add(float64(now.active - m.last.active))
	m.catchingUp.Add(float64(now.catchingUp - m.last.catchingUp))
	m.draining.Add(float64(now.draining - m.last.draining))
	m.unowned.Add(float64(now.unowned - m.last.unowned))
	m.longestMove.Add((now.longestMove - m.last.longestMove).Seconds())
	m.last = now
}

package nsselector

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure-operator/tenure/internal/metrics"
)

type operation string

const (
	operationNamespaces operation = "namespaces"
	operationWatch      operation = "watch"
	operationDrain      operation = "drain"
	operationRecord     operation = "record"
	operationGuard      operation = "guard"
	operationCallback   operation = "callback"
)

// collector reports on all running Selectors of the process together, at the time of the scrape.
type collector struct {
	namespaces, watches, longestDrain, followsShards *prometheus.Desc
	errors                                           *prometheus.CounterVec
	caches                                           sync.Map
}

func registerMetrics() (_ *collector, err error) {
	c := &collector{
		namespaces: prometheus.NewDesc("tenure_nsselector_namespaces",
			"Namespaces watched, by state.", []string{"state"}, nil),
		watches: prometheus.NewDesc("tenure_nsselector_watches",
			"Watches that are open. A healthy cache has one for each kind, or without shared watches for each namespace and kind.", nil, nil),
		longestDrain: prometheus.NewDesc("tenure_nsselector_longest_drain_seconds",
			"How long the namespace that began to leave first has been draining, or 0.", nil, nil),
		followsShards: prometheus.NewDesc("tenure_nsselector_follows_shards",
			"1 if this replica watches only its share of the namespaces, so that the replicas' counts add up, or else 0.", nil, nil),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "tenure_nsselector_errors_total", Help: "Failures, by operation.",
		}, []string{"operation"}),
	}
	for _, op := range []operation{operationNamespaces, operationWatch, operationDrain, operationRecord, operationGuard, operationCallback} {
		c.errors.WithLabelValues(string(op))
	}
	c = metrics.Register(&err, c)
	return c, err
}

func (c *collector) track(running *core)  { c.caches.Store(running, nil) }
func (c *collector) forget(running *core) { c.caches.Delete(running) }

// counter returns the function that counts one failure of op.
func (c *collector) counter(op operation) func() { return c.errors.WithLabelValues(string(op)).Inc }

// Describe implements prometheus.Collector.
func (c *collector) Describe(out chan<- *prometheus.Desc) {
	out <- c.namespaces
	out <- c.watches
	out <- c.longestDrain
	out <- c.followsShards
	c.errors.Describe(out)
}

// Collect implements prometheus.Collector.
func (c *collector) Collect(out chan<- prometheus.Metric) {
	var (
		states  = map[State]int{StateSyncing: 0, StateActive: 0, StateDraining: 0, StateDormant: 0, StateDegraded: 0}
		watches int
		longest time.Duration
		follows float64
	)
	for key := range c.caches.Range {
		running := key.(*core)
		watches += running.stores.OpenWatches()
		if running.s.opts.FollowShards {
			follows = 1
		}
		namespaces, _ := running.s.set.Statuses()
		for _, status := range namespaces {
			states[State(status.State)]++
			if !status.DrainingSince.IsZero() {
				longest = max(longest, time.Since(status.DrainingSince))
			}
		}
	}
	for state, count := range states {
		out <- prometheus.MustNewConstMetric(c.namespaces, prometheus.GaugeValue, float64(count), string(state))
	}
	out <- prometheus.MustNewConstMetric(c.watches, prometheus.GaugeValue, float64(watches))
	out <- prometheus.MustNewConstMetric(c.longestDrain, prometheus.GaugeValue, longest.Seconds())
	out <- prometheus.MustNewConstMetric(c.followsShards, prometheus.GaugeValue, follows)
	c.errors.Collect(out)
}

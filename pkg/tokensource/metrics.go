package tokensource

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure-operator/tenure/internal/metrics"
)

// result is how a fetch ended.
type result string

const (
	resultSuccess   result = "success"
	resultUnchanged result = "unchanged"
	resultError     result = "error"
	resultTimeout   result = "timeout"
	resultPanic     result = "panic"
)

// collectors are the metric series of one Options.Name.
type collectors struct {
	name              string
	fetches           map[result]prometheus.Counter
	fetchDuration     prometheus.Observer
	refusals, resends prometheus.Counter
	lifetimes         *lifetimes
}

func newCollectors(name string) (*collectors, error) {
	var err error
	counter := func(metric, help string, labels ...string) *prometheus.CounterVec {
		return metrics.Register(&err, prometheus.NewCounterVec(prometheus.CounterOpts{Name: metric, Help: help}, labels))
	}
	fetches := counter("tenure_tokensource_fetches_total", "Calls to the token source, by result.", "name", "result")
	c := &collectors{
		name:    name,
		fetches: map[result]prometheus.Counter{},
		fetchDuration: metrics.Register(&err, prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "tenure_tokensource_fetch_duration_seconds",
			Help: "How long calls to the token source took.",
		}, []string{"name"})).WithLabelValues(name),
		refusals:  counter("tenure_tokensource_refusals_total", "Responses that refused the token.", "name").WithLabelValues(name),
		resends:   counter("tenure_tokensource_resends_total", "Requests sent again because their token was refused.", "name").WithLabelValues(name),
		lifetimes: metrics.Register(&err, newLifetimes()),
	}
	for _, r := range []result{resultSuccess, resultUnchanged, resultError, resultTimeout, resultPanic} {
		c.fetches[r] = fetches.WithLabelValues(name, string(r))
	}
	return c, err
}

// track takes the token after any call to the source. caching is true if the source has chosen to keep it.
func (c *collectors) track(token *cachedToken, caching bool) {
	c.lifetimes.mu.Lock()
	defer c.lifetimes.mu.Unlock()
	if token == nil || token.expiry.IsZero() {
		delete(c.lifetimes.byName, c.name)
		return
	}
	c.lifetimes.byName[c.name] = lifetime{issued: token.issued, expiry: token.expiry, caching: caching}
}

// lifetimes computes the time left at each scrape, so that it keeps falling when fetches fail.
type lifetimes struct {
	seconds, ratio, caching *prometheus.Desc

	mu     sync.Mutex
	byName map[string]lifetime
}

type lifetime struct {
	issued, expiry time.Time
	caching        bool
}

func newLifetimes() *lifetimes {
	return &lifetimes{
		seconds: prometheus.NewDesc("tenure_tokensource_time_to_expiry_seconds",
			"Time until the cached token expires; negative once it has. Absent if unknown.", []string{"name"}, nil),
		ratio: prometheus.NewDesc("tenure_tokensource_life_remaining_ratio",
			"Fraction of its lifetime that the cached token has left, from 1 to 0. Absent if unknown.", []string{"name"}, nil),
		caching: prometheus.NewDesc("tenure_tokensource_source_caching",
			"1 while the source works and returns the same unexpired token, as one with a cache of its own does. Absent if the expiry is unknown.", []string{"name"}, nil),
		byName: map[string]lifetime{},
	}
}

func (l *lifetimes) Describe(out chan<- *prometheus.Desc) {
	out <- l.seconds
	out <- l.ratio
	out <- l.caching
}

func (l *lifetimes) Collect(out chan<- prometheus.Metric) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, life := range l.byName {
		left, ratio := time.Until(life.expiry), 0.0
		if whole := life.expiry.Sub(life.issued); left > 0 && whole > 0 {
			ratio = min(left.Seconds()/whole.Seconds(), 1)
		}
		out <- prometheus.MustNewConstMetric(l.seconds, prometheus.GaugeValue, left.Seconds(), name)
		out <- prometheus.MustNewConstMetric(l.ratio, prometheus.GaugeValue, ratio, name)
		var caching float64
		if life.caching && left > 0 {
			caching = 1
		}
		out <- prometheus.MustNewConstMetric(l.caching, prometheus.GaugeValue, caching, name)
	}
}

package peering

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/metrics"
	"github.com/tenure-operator/tenure/internal/serial"
	"github.com/tenure-operator/tenure/internal/text"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/peering/internal/campaign"
)

// maxNote is the server's limit on the note of an Event.
const maxNote = 1024

// reporter is a campaign.Observer. It turns a peer's changes into Status, logs, metrics and Events. Only one goroutine may publish.
type reporter struct {
	opts     Options
	log      logr.Logger
	recorder events.EventRecorder
	latest   atomic.Pointer[published]
	// outbox makes the calls of log and recorder, since the election must wait for no code of the adopter's.
	outbox serial.Queue[func()]

	// The gauges go up and down and are never set, so that two peers in one process add up.
	active       prometheus.Gauge
	states       *prometheus.GaugeVec
	terms, lost  prometheus.Counter
	errors       *prometheus.CounterVec
	drainSeconds prometheus.Observer

	catchUpSeconds prometheus.Observer
	catchUpLists   prometheus.Counter
	shards         *shardMetrics
	// stockStatus is the built-in election's gauge, which dashboards and alerts may use. It is nil with no election.
	stockStatus prometheus.Gauge
}

type published struct {
	status   Status
	replaced chan struct{}
}

func newReporter(opts Options, log logr.Logger, recorder events.EventRecorder) (*reporter, error) {
	var err error
	own := prometheus.Labels{"election": opts.Name}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append(labels, "election"))
		return metrics.Register(&err, vec).MustCurryWith(own)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(labels, "election"))
		return metrics.Register(&err, vec).MustCurryWith(own)
	}
	histogram := func(name, help string) prometheus.Observer {
		opts := prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 4, 10)}
		return metrics.Register(&err, prometheus.NewHistogramVec(opts, []string{"election"})).With(own)
	}
	r := &reporter{
		opts:     opts,
		log:      log,
		recorder: recorder,
		outbox:   serial.Queue[func()]{Deliver: func(call func()) { call() }},
		active:   gauge("tenure_peering_active", "1 while this replica is active, or with shards is the leader, else 0.").WithLabelValues(),
		states:   gauge("tenure_peering_state", "1 for the state that this replica is in, 0 for the others.", "state"),
		terms:    counter("tenure_peering_terms_total", "Terms that this replica has begun.").WithLabelValues(),
		lost:     counter("tenure_peering_leases_lost_total", "Terms that were aborted because the Lease was lost.").WithLabelValues(),
		errors:   counter("tenure_peering_errors_total", "Failed requests for Leases and for catching up, and malformed Leases.", "source"),

		drainSeconds:   histogram("tenure_peering_drain_duration_seconds", "Time from the end of a term until its last work returned."),
		catchUpSeconds: histogram("tenure_peering_catch_up_duration_seconds", "Time from taking the lock until the cache had caught up."),
		catchUpLists:   counter("tenure_peering_catch_up_lists_total", "Lists that were made to check that the cache had caught up.").WithLabelValues(),
		shards:         newShardMetrics(gauge, counter),
	}
	for _, state := range []State{StateStarting, StateStandby, StateCatchingUp, StateActive, StateDraining, StateFenced, StateFrozen, StateStopped} {
		r.states.WithLabelValues(string(state))
	}
	for _, from := range campaign.Sources {
		r.errors.WithLabelValues(string(from))
	}
	if !opts.Standalone {
		r.stockStatus = stockStatusGauge(opts.Name, log)
	}
	r.count(Status{State: StateStarting}, 1)
	r.latest.Store(&published{
		status:   Status{State: StateStarting, Since: time.Now(), Reason: "the peer has not started", Identity: opts.Identity, Priority: opts.Priority},
		replaced: make(chan struct{}),
	})
	return r, err
}

// stockStatusGauge gets controller-runtime's own collector, which the registry returns for an equal one:
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/metrics/leaderelection.go
func stockStatusGauge(name string, log logr.Logger) prometheus.Gauge {
	var err error
	gauges := metrics.Register(&err, prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "leader_election_master_status",
		Help: "Gauge of if the reporting system is master of the relevant lease, 0 indicates backup, 1 indicates master. " +
			"'name' is the string used to identify the lease. Please make sure to group by name.",
	}, []string{"name"}))
	if err != nil {
		log.Error(err, "Cannot export leader_election_master_status; use tenure_peering_active")
	}
	return gauges.WithLabelValues(name)
}

func (r *reporter) Report(report campaign.Report) {
	r.shards.set(report)
	r.publish(statusOf(report), report.Lock)
}

// publish fills in the peer's own fields of status. With a nil lock it records no Event.
func (r *reporter) publish(status Status, lock *election.Lock) {
	latest := r.latest.Load()
	old := latest.status
	moved := status.State != old.State || status.Term != old.Term || status.Leader != old.Leader
	if !moved && slices.Equal(status.Shards, old.Shards) && status.Reason == old.Reason && status.Holder == old.Holder && status.OutrankedBy == old.OutrankedBy &&
		status.LastError == old.LastError { //nolint:errorlint // a problem keeps its error for as long as it lasts
		return
	}

	status.Identity, status.Priority, status.Since = old.Identity, old.Priority, old.Since
	if moved {
		status.Since = time.Now()
		r.count(old, -1)
		r.count(status, 1)
		if status.Leader {
			r.terms.Inc()
		}
		if status.State == StateFenced && old.State != StateFenced {
			r.lost.Inc()
		}
	}
	r.latest.Store(&published{status: status, replaced: make(chan struct{})})
	close(latest.replaced)

	if !slices.Equal(status.Shards, old.Shards) {
		r.outbox.Post(func() {
			r.log.Info("Share of the shards changed", "shards", len(status.Shards), "before", len(old.Shards))
		})
	}
	if !moved && status.Reason == old.Reason {
		return
	}
	r.outbox.Post(func() {
		log := r.log
		if !moved && status.State == StateCatchingUp {
			log = log.V(1) // with many namespaces this changes often
		}
		log.Info("Peering state changed", "state", status.State, "term", status.Term, "reason", status.Reason)
		if moved && lock != nil {
			r.record(status, lock)
		}
	})
}

func (r *reporter) count(status Status, delta float64) {
	r.states.WithLabelValues(string(status.State)).Add(delta)
	if status.Leader {
		r.active.Add(delta)
		if r.stockStatus != nil {
			r.stockStatus.Set(max(delta, 0))
		}
	}
}

func (r *reporter) record(status Status, lock *election.Lock) {
	// A reference works whatever the manager's scheme holds. Its version keeps the recorder from
	// folding the Events of different terms into one.
	lease := &corev1.ObjectReference{
		APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease",
		Namespace: r.opts.Namespace, Name: r.opts.Name, UID: types.UID(lock.UID), ResourceVersion: lock.Version,
	}
	const action = "Elect"
	who, reason := status.Identity, text.Clip(status.Reason, maxNote-maxText-64)
	what := fmt.Sprintf("term %d", status.Term)
	if r.opts.Shards > 0 && status.Term == 0 {
		what = "its work on shards"
	}
	switch status.State {
	case StateActive:
		r.recorder.Eventf(lease, nil, corev1.EventTypeNormal, "TermStarted", action, "%s began %s with priority %d", who, what, status.Priority)
	case StateDraining:
		r.recorder.Eventf(lease, nil, corev1.EventTypeNormal, "TermEnding", action, "%s drains %s: %s", who, what, reason)
	case StateFenced:
		r.recorder.Eventf(lease, nil, corev1.EventTypeWarning, "LeaseLost", action, "%s aborted %s", who, what)
	case StateFrozen:
		r.recorder.Eventf(lease, nil, corev1.EventTypeNormal, "Frozen", action, "%s waits: %s", who, reason)
	}
}

func (r *reporter) Failed(from campaign.Source, err error, repeated bool) {
	r.errors.WithLabelValues(string(from)).Inc()
	if repeated {
		r.outbox.Post(func() { r.log.V(1).Info("Peering error persists", "source", from, "error", err) })
	} else {
		r.logError(err, "Peering error", "source", from)
	}
}

func (r *reporter) logError(err error, message string, keysAndValues ...any) {
	r.outbox.Post(func() { usercode.WithStack(r.log, err).Error(err, message, keysAndValues...) })
}

// flush gives a slow logger a moment, since the process may be about to exit.
func (r *reporter) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	r.outbox.Wait(ctx)
}

func (r *reporter) Drained(took time.Duration) { r.drainSeconds.Observe(took.Seconds()) }

func (r *reporter) stopped() {
	r.shards.set(campaign.Report{})
	r.publish(Status{State: StateStopped, Reason: "the peer has stopped", LastError: r.latest.Load().status.LastError}, nil)
	r.flush()
}

func (r *reporter) Listed(err error) {
	r.catchUpLists.Inc()
	if err != nil {
		r.errors.WithLabelValues(string(campaign.CatchUp)).Inc()
	}
}

func (r *reporter) CaughtUp(took time.Duration) { r.catchUpSeconds.Observe(took.Seconds()) }
func (r *reporter) ShardTermBegan()             { r.shards.terms.Inc() }

func (r *reporter) GaveUp(why error) {
	r.errors.WithLabelValues(string(campaign.CatchUp)).Inc()
	if r.opts.Shards == 0 {
		r.logError(why, "The cache cannot catch up, so this replica gives up the lock")
	} else {
		r.logError(why, "The cache cannot catch up, so this replica gives up its new shards")
	}
}

func (r *reporter) CouldNotLeave(why error) {
	r.logError(why, "Could not leave the election, so the others must wait for this replica's Leases to expire")
}

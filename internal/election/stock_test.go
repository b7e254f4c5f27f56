package election_test

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/election"
)

const (
	stockRetryPeriod    = 2 * time.Second
	stockRenewDeadline  = 10 * time.Second
	stockRequestTimeout = 5 * time.Second
)

// stockState models client-go's election with its default timings. It polls, knows nothing of
// candidates, and exits when it cannot renew. It is kinder than the real one in counting its
// deadline from the request and not the reply: its own flaws are not under test.
type stockState struct {
	observed   *election.Lock
	observedAt election.Instant
	leading    bool
	deadline   election.Instant
}

func (r *replica) poll() {
	again := func(election.Instant) {
		r.tell(r.now+stockRetryPeriod+r.upTo(stockRetryPeriod/2), func(election.Instant) { r.poll() })
	}
	now := r.clock()
	if r.now < r.cutUntil {
		again(now)
		return
	}
	lock := r.lock
	if lock != r.observed {
		r.observed, r.observedAt = lock, now
	}
	// The real one takes a lock that another stock replica has wrongly freed, which no peer can prevent.
	if lock.Holder != "" && lock.Holder != r.identity && now < r.observedAt+lock.Duration ||
		lock.Evicted() && now < r.observedAt+wouldHaveLasted(lock) {
		again(now)
		return
	}

	write := &election.Lock{UID: lock.UID, Version: lock.Version, Holder: r.identity, Duration: lease, Term: lock.Term}
	if lock.Holder != r.identity && lock.Exists() {
		write.Term++
	}
	r.request(func() func(election.Instant) {
		if !r.writeStock(write) {
			return again
		}
		return func(election.Instant) {
			r.lead(now + stockRetryPeriod + stockRenewDeadline)
			again(now)
		}
	}, again)
}

// wouldHaveLasted is how long the holder of a wrongly freed lock may take to stop.
func wouldHaveLasted(lock *election.Lock) time.Duration {
	if lock.Former.Holder == election.GroupHolder {
		return max(lock.Former.Duration, lease)
	}
	return lease
}

func (r *replica) lead(deadline election.Instant) {
	if !r.leading {
		r.stockTerms++
		r.leading = true
		r.beginWork(r)
	}
	r.deadline = deadline
	r.tell(r.when(deadline), func(now election.Instant) {
		if now >= r.deadline {
			r.exit()
		}
	})
}

func (r *replica) stopStock() {
	r.exit()
	if releaseOnCancel := r.chance(0.5); releaseOnCancel && r.lock.Holder == r.identity {
		r.writeStock(r.lock.Released())
	}
}

// releaseWrongly is the last act of a stock replica with ReleaseOnCancel that has lost the lock to a
// peer: it reads the lock, still believes that it leads, and frees it.
func (w *world) releaseWrongly() {
	if w.hasStock && w.lock.Instance != "" {
		w.evictions++
		w.writeStock(w.lock.Released())
	}
}

// writeStock replaces the spec of the lock and keeps its annotations, as client-go does.
func (w *world) writeStock(write *election.Lock) bool {
	lease := w.stockLease
	if lease == nil {
		lease = w.lock.Encode(key, nil, renewed)
	}
	lease = lease.DeepCopy()
	lease.UID, lease.ResourceVersion = types.UID(write.UID), write.Version
	lease.Spec = write.Encode(key, nil, renewed).Spec
	decoded, err := election.DecodeLock(lease)
	if err != nil {
		w.err = err
	}
	if w.writeLock(decoded) == nil {
		return false
	}
	w.stockLease = lease
	return true
}

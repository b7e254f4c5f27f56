package term

import "time"

// longestRetirement keeps a reconcile that never returns from holding up the other keys of its shard for ever.
const longestRetirement = 10 * time.Minute

// pieces counts the reconciles and runs of a term. To know their age at no cost for each, it has two cohorts:
// new pieces join the younger, which becomes the older when that one is empty.
type pieces struct {
	cohorts [2]cohort
	younger int
}

type cohort struct {
	count int
	began time.Time
	leave func()
}

// enterPiece is Enter for work that will end by itself.
func (t *Term) enterPiece() (leave func(), ok bool) {
	now := time.Now()
	if !t.heldAt(now) {
		return nil, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.enterLocked() {
		return nil, false
	}
	p := &t.pieces
	if p.cohorts[1-p.younger].count == 0 {
		p.younger = 1 - p.younger
	}
	c := &p.cohorts[p.younger]
	if c.count == 0 {
		c.began = now
	}
	c.count++
	return c.leave, true
}

func (t *Term) leavePiece(cohort int) {
	t.mu.Lock()
	t.pieces.cohorts[cohort].count--
	if !t.closedAt.IsZero() && t.pieces.busyFor() == 0 {
		t.beginGraceLocked()
	}
	t.mu.Unlock()
	t.Leave()
}

func (p *pieces) busyFor() (longest time.Duration) {
	for _, c := range p.cohorts {
		if c.count > 0 {
			longest = max(longest, time.Since(c.began), 1)
		}
	}
	return longest
}

// BusyFor returns 0 if no reconcile or run is under way, and otherwise at least the age of the oldest.
func (t *Term) BusyFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pieces.busyFor()
}

// Retire is [Term.Close] for a move that could wait: the grace begins only when the reconciles and runs have
// returned, or at a later Close.
func (t *Term) Retire() {
	t.close(ErrPaused)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pieces.busyFor() == 0 {
		t.beginGraceLocked()
	} else if t.impatience == nil && t.graceBegan.IsZero() {
		t.impatience = time.AfterFunc(longestRetirement, func() { t.Close(ErrPaused) })
	}
}

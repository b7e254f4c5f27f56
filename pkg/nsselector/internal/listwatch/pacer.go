package listwatch

import (
	"container/list"
	"sync"
	"time"
)

// maxExtraTurns bounds the burst that [Pacer.AddTurns] can save up.
const maxExtraTurns = maxWidth

// Pacer gives out turns at a steady rate, in order of arrival. Unlike with a rate.Limiter, a caller
// can go to the front, and leaving the queue wastes no turn. It has a timer only while callers wait.
type Pacer struct {
	interval time.Duration

	mu         sync.Mutex
	waiting    list.List // of chan struct{}
	nextAt     time.Time
	extraTurns int
	timer      *time.Timer
}

// NewPacer returns a Pacer that gives that many turns each second.
func NewPacer(perSecond int) *Pacer {
	return &Pacer{interval: time.Second / time.Duration(perSecond)}
}

// Join returns a channel that is closed when the caller's turn has come. The caller must call leave
// once it no longer waits.
func (p *Pacer) Join(atFront bool) (turn <-chan struct{}, leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	granted := make(chan struct{})
	element := p.waiting.PushBack(granted)
	if atFront {
		p.waiting.MoveToFront(element)
	}
	p.grantLocked()
	return granted, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.waiting.Remove(element)
	}
}

// AddTurns gives turns beyond the rate. Call it when a retry has worked, so that thousands recover
// in a few round trips once their common cause has gone.
func (p *Pacer) AddTurns(count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.extraTurns = min(p.extraTurns+count, maxExtraTurns)
	p.grantLocked()
}

func (p *Pacer) grantLocked() {
	for p.waiting.Len() > 0 {
		switch now := time.Now(); {
		case !now.Before(p.nextAt):
			p.nextAt = now.Add(p.interval)
		case p.extraTurns > 0:
			p.extraTurns--
		default:
			if p.timer == nil {
				p.timer = time.AfterFunc(p.nextAt.Sub(now), p.onTimer)
			}
			return
		}
		close(p.waiting.Remove(p.waiting.Front()).(chan struct{}))
	}
}

func (p *Pacer) onTimer() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = nil
	p.grantLocked()
}

package gate

import (
	"sync"

	"github.com/tenure-operator/tenure/internal/term"
)

// workPeriod lasts while a replica has any term. Without shards that is one term.
type workPeriod struct {
	mu sync.Mutex
	// groups counts the calls of extend whose terms are not all over. over closes when it falls to 0.
	groups int
	over   chan struct{}
}

// extend makes the period last until terms are over, and reports whether it begins with them.
func (p *workPeriod) extend(terms map[int]*term.Term) (over <-chan struct{}, begins bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.groups++
	if p.groups == 1 {
		p.over = make(chan struct{})
	}
	go func() {
		for _, t := range terms {
			<-t.Over()
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.groups--
		if p.groups == 0 {
			close(p.over)
		}
	}()
	return p.over, p.groups == 1
}

// current returns nil between periods.
func (p *workPeriod) current() (over <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.groups == 0 {
		return nil
	}
	return p.over
}

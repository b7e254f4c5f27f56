package campaign

import "slices"

// Source is where a problem comes from. Its value is the label in tenure_peering_errors_total.
type Source string

const (
	lockWrite       Source = "lock_write"
	lockWatch       Source = "lock_watch"
	candidateWrite  Source = "candidate_write"
	candidateWatch  Source = "candidate_watch"
	assignmentWrite Source = "assignment_write"
	cleanup         Source = "cleanup"
	malformed       Source = "malformed"
	// CatchUp is for the wait for the cache.
	CatchUp Source = "catch_up"
)

// Sources has every Source.
var Sources = []Source{lockWrite, lockWatch, candidateWrite, candidateWatch, assignmentWrite, cleanup, malformed, CatchUp}

// problems holds the errors that have not been resolved, oldest first, so that one source's success
// does not hide another's failure.
type problems struct {
	open []problem
	// observe is told of each error, and whether it repeats the one before from its source.
	observe func(from Source, err error, repeated bool)
}

type problem struct {
	from Source
	// lease is set for a malformed one, and for a get of the lock.
	lease string
	err   error
}

// set records err, or with nil that the problem is resolved.
func (p *problems) set(from Source, lease string, err error) {
	i := slices.IndexFunc(p.open, func(old problem) bool { return old.from == from && old.lease == lease })
	repeated := i >= 0 && err != nil && p.open[i].err.Error() == err.Error()
	if i >= 0 && !repeated {
		p.open = slices.Delete(p.open, i, i+1)
	}
	if err == nil {
		return
	}
	if !repeated {
		p.open = append(p.open, problem{from: from, lease: lease, err: err})
	}
	if p.observe != nil {
		p.observe(from, err, repeated)
	}
}

// keepMalformed resolves the problems of the malformed Leases that keep rejects.
func (p *problems) keepMalformed(keep func(lease string) bool) {
	p.open = slices.DeleteFunc(p.open, func(old problem) bool { return old.from == malformed && !keep(old.lease) })
}

func (p *problems) last() error {
	if len(p.open) == 0 {
		return nil
	}
	return p.open[len(p.open)-1].err
}

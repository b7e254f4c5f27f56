package peering

import "slices"

// source is where a problem comes from. Its value is the label in tenure_peering_errors_total.
type source string

const (
	lockWrite       source = "lock_write"
	lockWatch       source = "lock_watch"
	candidateWrite  source = "candidate_write"
	candidateWatch  source = "candidate_watch"
	assignmentWrite source = "assignment_write"
	cleanup         source = "cleanup"
	malformed       source = "malformed"
)

// problems holds the errors that have not been resolved, oldest first, so that one source's success
// does not hide another's failure.
type problems struct {
	open []problem
	// observe is told of each error, and whether it repeats the one before from its source.
	observe func(from source, err error, repeated bool)
}

type problem struct {
	from source
	// lease is set for a malformed one, and for a get of the lock.
	lease string
	err   error
}

// set records err, or with nil that the problem is resolved.
func (p *problems) set(from source, lease string, err error) {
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

package main

import (
	"net/http"
	"strings"
	"time"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/naive"
)

// processRecord is what the checks know of one process.
type processRecord struct {
	name string
	work []rig.Work
	// acts are those of the code that waits for Elected.
	acts []rig.Work
	// backups are the finished runs of the daily timer.
	backups []rig.Work
	// confirmed names the children whose creation the server confirmed to this process.
	confirmed []string
	// suspensions are the times between SIGSTOP and SIGCONT.
	suspensions []span

	// exitsWithTerm is true under TermEndExit.
	exitsWithTerm, sharded bool
	killed, terminated     bool
	exitTook               time.Duration
	// exitErr is nil for exit code 0. lastWords is then empty, and otherwise the end of the log.
	exitErr   error
	lastWords string
	// ranManager is false for a process that ended while it was still setting up.
	ranManager bool

	gone, unauthorized int
}

type span struct{ from, to time.Time }

func (p *process) complete() processRecord {
	record := p.record
	record.name = p.Name
	for _, work := range p.Log.Work() {
		switch work.Kind {
		case naive.Created:
			record.confirmed = append(record.confirmed, work.Child)
		case naive.BackedUp:
			record.backups = append(record.backups, work)
		case naive.Acting:
			record.acts = append(record.acts, work)
		default:
			record.work = append(record.work, work)
		}
	}
	record.exitErr = p.ExitError()
	if record.exitErr != nil {
		record.lastWords = p.Log.Tail()
	}
	record.ranManager = strings.Contains(p.Log.Text(), `"name":"pprof"`)
	record.gone = p.Proxy.Answered(tenuretest.Match{}, http.StatusGone)
	record.unauthorized = p.Proxy.Answered(tenuretest.Match{}, http.StatusUnauthorized)
	return record
}

// admitted returns when a piece of work passed its gate, as far as can be told. Work that was let in
// just before a SIGSTOP logs its start just after the SIGCONT, which no lease can prevent. A run
// for a slot that came due during the stop has no such excuse.
func (p processRecord) admitted(work rig.Work) time.Time {
	const waking = 250 * time.Millisecond
	for _, stop := range p.suspensions {
		if work.Time.After(stop.from) && work.Time.Before(stop.to.Add(waking)) && work.Slot.Before(stop.from) {
			return stop.from
		}
	}
	return work.Time
}

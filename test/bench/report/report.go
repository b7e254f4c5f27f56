// Package report prints what a benchmark measured beside its peer and its target.
package report

import (
	"fmt"
	"os"
	"strconv"
	"text/tabwriter"
)

// Table is the result of one benchmark.
type Table struct {
	title, peer string
	rows        []string
}

// New starts a table that compares Tenure with peer.
func New(title, peer string) *Table { return &Table{title: title, peer: peer} }

// Ratio adds a measure whose target is that tenure/peer is at most limit.
func (t *Table) Ratio(measure, unit string, tenure, peer, limit float64) {
	t.add(measure, amount(tenure, unit), amount(peer, unit), ratio(tenure, peer), "ratio <= "+amount(limit, ""), outcome(tenure <= peer*limit))
}

// Limit adds a measure whose target is that tenure is at most limit, whatever the peer does.
func (t *Table) Limit(measure, unit string, tenure, peer, limit float64) {
	t.add(measure, amount(tenure, unit), amount(peer, unit), ratio(tenure, peer), "<= "+amount(limit, unit), outcome(tenure <= limit))
}

// AtLeast adds a measure whose target is that tenure is at least floor, whatever the peer does.
func (t *Table) AtLeast(measure, unit string, tenure, peer, floor float64) {
	t.add(measure, amount(tenure, unit), amount(peer, unit), ratio(tenure, peer), ">= "+amount(floor, unit), outcome(tenure >= floor))
}

// Alone adds a measure that has a target and no peer.
func (t *Table) Alone(measure, unit string, tenure, limit float64) {
	t.add(measure, amount(tenure, unit), "-", "-", "<= "+amount(limit, unit), outcome(tenure <= limit))
}

// Info adds a measure that has no target.
func (t *Table) Info(measure, unit string, tenure, peer float64) {
	t.add(measure, amount(tenure, unit), amount(peer, unit), ratio(tenure, peer), "-", "")
}

// Print writes the table to standard output.
func (t *Table) Print() {
	fmt.Printf("\n%s\n", t.title)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(out, "  measure\tTenure\t%s\tratio\ttarget\t\n", t.peer)
	for _, row := range t.rows {
		_, _ = fmt.Fprintln(out, row)
	}
	_ = out.Flush()
}

func (t *Table) add(measure, tenure, peer, ratio, target, outcome string) {
	t.rows = append(t.rows, fmt.Sprintf("  %s\t%s\t%s\t%s\t%s\t%s", measure, tenure, peer, ratio, target, outcome))
}

func amount(value float64, unit string) string {
	text := strconv.FormatFloat(value, 'g', 3, 64)
	if value >= 100 {
		text = strconv.FormatFloat(value, 'f', 0, 64)
	}
	if unit == "" {
		return text
	}
	return text + " " + unit
}

func ratio(tenure, peer float64) string {
	if peer == 0 {
		return "-"
	}
	return amount(tenure/peer, "")
}

func outcome(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

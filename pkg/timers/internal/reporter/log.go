package reporter

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// Line is a log line about one object.
type Line struct {
	Object metav1.Object
	// Err makes the line an error. It is nil for information.
	Err error
	// Message must be a constant, since lines are summarized by it.
	Message       string
	KeysAndValues []any
}

// Log writes the line, or counts it towards a summary.
func (r *Reporter) Log(line Line) {
	if r.admitLine(line) {
		r.log(line)
	}
}

func (r *Reporter) admitLine(line Line) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logs.allow(line.Message, keyOf(line.Object), false) {
		return true
	}
	if r.suppressedLines == nil {
		r.suppressedLines = map[string]suppressedLines{}
	}
	r.suppressedLines[line.Message] = suppressedLines{last: line, count: r.suppressedLines[line.Message].count + 1}
	r.scheduleSummaryLocked()
	return false
}

func (r *Reporter) log(line Line) {
	log := usercode.WithStack(r.opts.Logger(line.Object), line.Err)
	if line.Err != nil {
		log.Error(line.Err, line.Message, line.KeysAndValues...)
	} else {
		log.Info(line.Message, line.KeysAndValues...)
	}
}

// suppressedLines are the lines with one message that were not written.
type suppressedLines struct {
	last  Line
	count int
}

// summary returns the last line, with the number of lines that it stands for.
func (s suppressedLines) summary() Line {
	line := s.last
	if s.count > 1 {
		line.KeysAndValues = append([]any{"suppressed", s.count, "original", line.Message}, line.KeysAndValues...)
		line.Message = "Suppressed similar log lines; this is the last of them"
	}
	return line
}

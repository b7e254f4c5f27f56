package controls

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// PausedKey has a [Pause].
	PausedKey = "tenure.dev/paused"
	// RunNowKey has a [Request].
	RunNowKey = "tenure.dev/run-now"

	// timersPrefix begins a request that is only for some timers.
	timersPrefix = "timers="
)

// answers are the words that someone may write in place of true or false.
var answers = []string{"true", "false", "yes", "no", "on", "off", "y", "n", "1", "0"}

// IsControl reports whether key is one of this package's annotations.
func IsControl(key string) bool { return key == PausedKey || key == RunNowKey || IsRecord(key) }

// CheckName returns an error unless the annotations can name a timer like this.
func CheckName(name string) error {
	switch {
	case slices.Contains(answers, strings.ToLower(name)):
		return fmt.Errorf("%q reads as yes or no, and cannot be the name of a timer", name)
	case strings.Contains(name, "/"), len(validation.IsQualifiedName(name)) > 0:
		return fmt.Errorf("%.70q is not the name of a timer, which has up to 63 letters and digits, with -, _ or . between them", name)
	}
	return nil
}

func parseNames(list string) (names []string, err error) {
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		if name == "" {
			continue
		}
		if err := CheckName(name); err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return nil, errors.New("it names no timer")
	}
	return names, nil
}

// Pause says which of an object's timers are paused. The zero value is none.
type Pause struct {
	All    bool
	Timers []string
}

// ParsePause reads true, false, nothing, or names with commas.
func ParsePause(value string) (Pause, error) {
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "true":
		return Pause{All: true}, nil
	case "false", "":
		return Pause{}, nil
	}
	names, err := parseNames(value)
	if err != nil {
		return Pause{}, fmt.Errorf(`%s is malformed, and is ignored: %w; set it to "true", to "false", or to only names with commas, as in "backup,verify"`, PausedKey, err)
	}
	return Pause{Timers: names}, nil
}

// Covers reports whether a timer is paused.
func (p Pause) Covers(timer string) bool { return p.All || slices.Contains(p.Timers, timer) }

// String returns the annotation's value, which is empty if nothing is paused.
func (p Pause) String() string {
	if p.All {
		return "true"
	}
	return strings.Join(p.Timers, ",")
}

// Request asks for one run. Its whole value, with the names, tells it from other requests.
type Request struct {
	// Timers is empty if the request is for all.
	Timers []string
	Text   string
}

// ParseRequest reads any text, which may follow "timers=NAME,NAME;".
func ParseRequest(value string) (Request, error) {
	rest, named := strings.CutPrefix(value, timersPrefix)
	if !named {
		return Request{Text: value}, nil
	}
	list, text, _ := strings.Cut(rest, ";")
	names, err := parseNames(list)
	if err != nil {
		return Request{}, fmt.Errorf(`%s is malformed: %w; set it to any text, or put names first, as in "timers=backup,verify;ticket 12"`, RunNowKey, err)
	}
	return Request{Timers: names, Text: text}, nil
}

// Covers reports whether the request is for a timer.
func (r Request) Covers(timer string) bool {
	return len(r.Timers) == 0 || slices.Contains(r.Timers, timer)
}

// String returns the annotation's value.
func (r Request) String() string {
	if len(r.Timers) == 0 {
		return r.Text
	}
	return timersPrefix + strings.Join(r.Timers, ",") + ";" + r.Text
}

package controls

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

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

// The words that someone may write in place of true and false.
var (
	yes = []string{"true", "yes", "on", "y", "1"}
	no  = []string{"false", "no", "off", "n", "0"}
)

// IsControl reports whether key is one of this package's annotations.
func IsControl(key string) bool {
	return key == PausedKey || key == PauseDetailsKey || key == RunNowKey || IsRecord(key)
}

// CheckName returns an error unless the annotations can name a timer like this.
func CheckName(name string) error {
	switch {
	case hasName(yes, name), hasName(no, name):
		return fmt.Errorf("%q reads as yes or no, and cannot be the name of a timer", name)
	case strings.Contains(name, "/"), len(validation.IsQualifiedName(name)) > 0:
		return fmt.Errorf("%.70q is not the name of a timer, which has up to 63 letters and digits, with -, _ or . between them", name)
	}
	return nil
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// unquote removes the spaces and quotes that shells, templates and editors leave around a word.
func unquote(word string) string {
	return strings.TrimFunc(word, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Quotation_Mark, r) })
}

func parseNames(list string) (names []string, err error) {
	for name := range strings.SplitSeq(list, ",") {
		name = unquote(name)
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

// ParsePause reads a word for yes or no, nothing, or names with commas. Any other value pauses every timer, and
// also gives an error: whoever wrote it wanted something to stop.
func ParsePause(value string) (Pause, error) {
	word, _, _ := strings.Cut(value, "#")
	switch word = unquote(word); {
	case hasName(yes, word):
		return Pause{All: true}, nil
	case hasName(no, word), unquote(value) == "":
		return Pause{}, nil
	}
	names, err := parseNames(word)
	if err != nil {
		return Pause{All: true}, fmt.Errorf(`%s is malformed, so it pauses every timer: %w; set it to "true", to "false", or to only names with commas, as in "backup,verify"`, PausedKey, err)
	}
	return Pause{Timers: names}, nil
}

// Covers reports whether a timer is paused.
func (p Pause) Covers(timer string) bool { return p.All || hasName(p.Timers, timer) }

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
	return len(r.Timers) == 0 || hasName(r.Timers, timer)
}

// String returns the annotation's value.
func (r Request) String() string {
	if len(r.Timers) == 0 {
		return r.Text
	}
	return timersPrefix + strings.Join(r.Timers, ",") + ";" + r.Text
}

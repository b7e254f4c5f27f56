package scaffold

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// workspace is a project's files with the changes so far. It reads and writes text with LF line
// ends and no byte-order mark, and gives each file its own form back in the result.
type workspace struct {
	original, changed map[string]string
	notes             []string
}

func newWorkspace(files map[string]string) *workspace {
	return &workspace{original: files, changed: map[string]string{}}
}

func (w *workspace) read(name string) (text string, exists bool) {
	if text, exists = w.changed[name]; exists {
		return text, true
	}
	text, exists = w.original[name]
	return strings.ReplaceAll(strings.TrimPrefix(text, byteOrderMark), "\r\n", "\n"), exists
}

func (w *workspace) exists(name string) bool {
	_, exists := w.read(name)
	return exists
}

func (w *workspace) note(format string, args ...any) {
	w.notes = append(w.notes, fmt.Sprintf(format, args...))
}

// sources returns the Go files that parse and whose path is wanted, in order.
func (w *workspace) sources(wanted func(name string) bool) []*source {
	names := slices.AppendSeq(slices.Collect(maps.Keys(w.original)), maps.Keys(w.changed))
	slices.Sort(names)
	var sources []*source
	for _, name := range slices.Compact(names) {
		if path.Ext(name) != ".go" || !wanted(name) {
			continue
		}
		text, _ := w.read(name)
		if s, err := parse(name, text); err == nil {
			sources = append(sources, s)
		}
	}
	return sources
}

func isTest(name string) bool { return strings.HasSuffix(name, "_test.go") }

func codeIn(dir string) func(string) bool {
	return func(name string) bool { return path.Dir(name) == dir && !isTest(name) }
}

func testsIn(dir string) func(string) bool {
	return func(name string) bool { return path.Dir(name) == dir && isTest(name) }
}

func ownCode(name string) bool {
	return !isTest(name) && !strings.HasPrefix(name, "vendor/") && !strings.HasPrefix(name, ".")
}

func (w *workspace) result() (Result, error) {
	files := map[string]string{}
	for name, text := range w.changed {
		before := w.original[name]
		// kubebuilder's JSON has replaced the bytes that were not UTF-8, so writing would lose them.
		if strings.ContainsRune(before, utf8.RuneError) {
			return Result{}, fmt.Errorf("%s has characters that are not UTF-8; save it as UTF-8", name)
		}
		if 2*strings.Count(before, "\r\n") > strings.Count(before, "\n") {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
		if strings.HasPrefix(before, byteOrderMark) {
			text = byteOrderMark + text
		}
		files[name] = text
	}
	return Result{Files: files, Notes: w.notes}, nil
}

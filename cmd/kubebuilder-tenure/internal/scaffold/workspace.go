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

// workspace is a project's files with the changes so far. It reads and writes text with LF line ends
// and no byte-order mark, and restores each file's line ends and mark in the result.
type workspace struct {
	original, changed map[string]string
	parsed            map[string]*source
	notes, commands   []string
	grants            []Grant
	// encodingErr is about the first file that was read and is not UTF-8 text.
	encodingErr error
}

func newWorkspace(files map[string]string) *workspace {
	return &workspace{original: files, changed: map[string]string{}, parsed: map[string]*source{}}
}

func (w *workspace) read(name string) (text string, exists bool) {
	text, exists = w.changed[name]
	if exists {
		return text, true
	}
	text, exists = w.original[name]
	// The plugin cannot decode UTF-16 itself, because kubebuilder's JSON has already damaged the bytes.
	if w.encodingErr == nil && strings.ContainsRune(text, 0) {
		w.encodingErr = fmt.Errorf("%s is not UTF-8, and looks like UTF-16; save it as UTF-8", name)
	}
	return strings.ReplaceAll(strings.TrimPrefix(text, byteOrderMark), "\r\n", "\n"), exists
}

// checkIntact refuses a file whose text is to be written out. kubebuilder's JSON has replaced the
// bytes that were not UTF-8, so writing would lose them.
func (w *workspace) checkIntact(name string) error {
	if strings.ContainsRune(w.original[name], utf8.RuneError) {
		return fmt.Errorf("%s has characters that are not UTF-8; save it as UTF-8", name)
	}
	return nil
}

func (w *workspace) exists(name string) bool {
	_, existed := w.original[name]
	_, written := w.changed[name]
	return existed || written
}

func (w *workspace) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(w.notes, note) {
		w.notes = append(w.notes, note)
	}
}

// names returns the paths of all files, in order.
func (w *workspace) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(w.original)), maps.Keys(w.changed))
	slices.Sort(names)
	return slices.Compact(names)
}

// named returns the project's own files with this base name.
func (w *workspace) named(base string) []string {
	return slices.DeleteFunc(w.names(), func(name string) bool { return path.Base(name) != base || !isOwn(name) })
}

// sources returns the Go files that parse and whose path is wanted, in order.
func (w *workspace) sources(wanted func(name string) bool) []*source {
	var sources []*source
	for _, name := range w.names() {
		if path.Ext(name) != ".go" || !wanted(name) {
			continue
		}
		if text, _ := w.read(name); w.parsed[name] == nil || w.parsed[name].text != text {
			s, err := parse(name, text)
			if err != nil {
				continue
			}
			w.parsed[name] = s
		}
		sources = append(sources, w.parsed[name])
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

func ownCode(name string) bool { return !isTest(name) && isOwn(name) }

func isOwn(name string) bool {
	return !strings.HasPrefix(name, "vendor/") && !strings.HasPrefix(name, ".") && !strings.Contains("/"+name, "/testdata/")
}

func (w *workspace) result() (Result, error) {
	files := map[string]string{}
	for name, text := range w.changed {
		before := w.original[name]
		if err := w.checkIntact(name); err != nil {
			return Result{}, err
		}
		if firstLine, _, _ := strings.Cut(before, "\n"); strings.HasSuffix(firstLine, "\r") {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
		if strings.HasPrefix(before, byteOrderMark) {
			text = byteOrderMark + text
		}
		files[name] = text
	}
	return Result{Files: files, Notes: w.notes, Grants: w.grants, Commands: w.commands}, nil
}

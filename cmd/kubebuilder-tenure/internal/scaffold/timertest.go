package scaffold

import (
	"maps"
	"slices"
)

// addTest writes the timer's test. If that would not compile, it says why instead.
func (w *workspace) addTest(t *timer) error {
	name := t.file("_timer_test.go")
	if w.exists(name) {
		return nil
	}
	s, err := generate(name, "timer_test.go.tmpl", t)
	if err != nil {
		return err
	}
	if clash := s.clashWith(slices.Concat(w.sources(testsIn(t.dir)), w.sources(codeIn(t.dir)))); clash != "" {
		w.note("%s has no test: %s.", t.Type, clash)
		return nil
	}
	w.changed[name] = s.text
	return nil
}

// clashWith says which name keeps a new file from compiling beside the others, or returns "".
func (s *source) clashWith(others []*source) string {
	for _, other := range others {
		if other.file.Name.Name != s.file.Name.Name {
			continue
		}
		for _, name := range s.topLevelNames() {
			_, mine := s.declared()[name]
			if _, theirs := other.declared()[name]; theirs || mine && slices.Contains(other.topLevelNames(), name) {
				return other.name + " has taken the name " + name
			}
		}
	}
	return ""
}

// topLevelNames returns the names that the file declares or imports.
func (s *source) topLevelNames() []string {
	names := slices.Sorted(maps.Keys(s.declared()))
	for _, spec := range s.file.Imports {
		names = append(names, localName(spec))
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "_" || name == "." })
}

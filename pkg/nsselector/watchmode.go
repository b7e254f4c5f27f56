package nsselector

import (
	"errors"
	"slices"
	"strings"
)

// WatchMode says how the objects of the watched namespaces reach the cache.
type WatchMode int

const (
	// WatchPerNamespace opens one watch for each namespace and kind. Permissions in the selected
	// namespaces are enough.
	WatchPerNamespace WatchMode = iota
	// WatchShared opens one watch for each kind, and stores only the watched namespaces. It needs
	// permission to list and watch the kind in the whole cluster.
	WatchShared
	// WatchAuto is WatchShared for each kind while the operator has that permission, and
	// WatchPerNamespace while it does not.
	WatchAuto
)

var watchModeNames = []string{WatchPerNamespace: "per-namespace", WatchShared: "shared", WatchAuto: "auto"}

func (m WatchMode) isValid() bool { return m >= 0 && int(m) < len(watchModeNames) }

type watchModeFlag WatchMode

func (f *watchModeFlag) String() string {
	if !WatchMode(*f).isValid() {
		return ""
	}
	return watchModeNames[*f]
}

func (f *watchModeFlag) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "" {
		return nil // An unset variable in a manifest must not undo the program's choice.
	}
	mode := slices.Index(watchModeNames, text)
	if mode < 0 {
		return errors.New(`use "per-namespace", "shared" or "auto"`)
	}
	*f = watchModeFlag(mode)
	return nil
}

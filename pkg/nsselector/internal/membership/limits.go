package membership

import (
	"fmt"
	"slices"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/text"
)

// maxNamespaces is twice what Kubernetes itself is tested with.
const maxNamespaces = 20_000

// longestLogged bounds the text of a selection in a log line.
const longestLogged = 200

var errTooMany = fmt.Errorf("more than %d namespaces are watched, which is not supported; "+
	"narrow the selection, split it between deployments, or use the stock cache for the whole cluster", maxNamespaces)

// totals are running counts of the members, and what the log has said of them.
type totals struct {
	selected   int
	textBytes  int // of all names and UIDs
	afterSweep int // members, when the empty ones had last been dropped

	reportedTooMany, reportedEmpty bool
	reportedNamesOf                *Selection
}

// sizeErrorLocked says which limit is exceeded. The namespaces are served all the same.
func (s *Set) sizeErrorLocked() error {
	switch {
	case len(s.members) > maxNamespaces && !s.ServesAll():
		return errTooMany
	case s.HasRecord():
		return s.CheckRecordSize(len(s.members), s.totals.textBytes)
	default:
		return nil
	}
}

// addTextLocked must follow each change of the members or their UIDs.
func (s *Set) addTextLocked(bytes int) {
	s.totals.textBytes += bytes
	err := s.sizeErrorLocked()
	if (err != nil) == s.totals.reportedTooMany {
		return
	}
	s.totals.reportedTooMany = err != nil
	if err != nil {
		s.Group.Log.Error(err, "Too many namespaces")
	}
	s.publishReadinessLocked()
}

// reportEmptyLocked logs that nothing is selected, once each time that it comes to that.
func (s *Set) reportEmptyLocked() {
	empty := s.totals.selected == 0 && len(s.unfinished) == 0 && !s.ServesAll()
	if empty && !s.totals.reportedEmpty && channels.IsClosed(s.known) && s.unknownErrorLocked() == nil {
		s.totals.reportedEmpty = true
		s.Group.Log.Info("The selection matches no namespace, so nothing is served; the pattern for all namespaces is *",
			"patterns", text.Clip(s.selection.patterns.String(), longestLogged), "labels", text.Clip(s.selection.labelsText, longestLogged))
	}
	s.totals.reportedEmpty = s.totals.reportedEmpty && empty
}

// reportMissingLocked logs, once for each selection, the names in it that no namespace has.
func (s *Set) reportMissingLocked() {
	if s.directory.entries == nil || s.totals.reportedNamesOf == s.selection {
		return
	}
	s.totals.reportedNamesOf = s.selection
	missing := slices.DeleteFunc(slices.Clone(s.selection.names), func(name string) bool {
		_, exists := s.directory.entries[name]
		return exists
	})
	if len(missing) > 0 {
		s.Group.Log.Info("Some of the selected names are not namespaces yet", "count", len(missing), "names", text.NameSome(missing))
	}
}

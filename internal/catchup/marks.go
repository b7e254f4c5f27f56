package catchup

import (
	"encoding/json"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

const (
	// buckets is how many marks the namespaces of one resource share, so that thousands fit in a Lease.
	buckets = 16
	// wholeCluster is the bucket of a view that is not limited to a namespace.
	wholeCluster = "*"
)

// marks say how far a holder had come, by resource and bucket. They are stored in the lock and read
// by other versions: add to the format, and do not change how a bucket or a digest is derived.
type marks map[string]map[string]mark

// mark is passed by a view that has reached its Version, and by views whose digests add up to its Digest.
type mark struct {
	Version version `json:"version,string"`
	// Digest lets a quiet watch pass, whose version moves only with a bookmark. It is zero if the
	// holder's own views were behind what it had been told in replies.
	Digest uint64 `json:"digest,string,omitempty"`
}

// markKey is where a view's mark is.
type markKey struct{ resource, bucket string }

func keyOf(scope Scope) markKey {
	if scope.Namespace == "" {
		return markKey{scope.Resource.String(), wholeCluster}
	}
	return markKey{scope.Resource.String(), strconv.FormatUint(xxhash.Sum64String(scope.Namespace)%buckets, 10)}
}

// comparableViews groups the views that can leave or pass a mark. A foreign view cannot: its version
// does not count deletions.
func comparableViews(views []View) map[markKey][]View {
	groups := map[markKey][]View{}
	for _, v := range views {
		if _, foreign := v.(*foreignView); !foreign && !v.Scope().Resource.Empty() {
			key := keyOf(v.Scope())
			groups[key] = append(groups[key], v)
		}
	}
	return groups
}

// digestOf returns zero if the objects' contents cannot be told from their resourceVersions.
func digestOf(views []View) (digest uint64) {
	for _, v := range views {
		if !v.Synced() {
			return 0
		}
		digest += xxhash.Sum64String(v.Scope().Namespace)
		for _, obj := range v.Objects() {
			if obj.GetResourceVersion() == "" {
				return 0
			}
			digest += fingerprint(obj)
		}
	}
	return digest
}

// PrepareMarks must be called while the cache still runs. The function that it returns gives the
// marks for a successor, or "", and must be called after the last work of the term. own are the
// Replies of the terms that end, if they have any.
func (t *Tracker) PrepareMarks(own ...*Replies) func() string {
	views := t.views()
	return func() string {
		replied := map[Scope]version{}
		for _, replies := range append([]*Replies{&t.replies}, own...) {
			if !replies.mergeInto(replied) {
				return ""
			}
		}
		return newMarks(views, replied).encode()
	}
}

func newMarks(views []View, replied map[Scope]version) marks {
	// A reply counts for the views of its namespace, and for those of the whole cluster.
	inScope, inBucket := map[Scope]version{}, map[markKey]version{}
	for scope, v := range replied {
		for _, scope := range []Scope{scope, {Resource: scope.Resource}} {
			inScope[scope], inBucket[keyOf(scope)] = max(inScope[scope], v), max(inBucket[keyOf(scope)], v)
		}
	}

	all := marks{}
	for key, group := range comparableViews(views) {
		// The digest comes second, so it shows at least the versions that were just compared.
		behind := false
		for _, v := range group {
			behind = behind || parseVersion(v.Version()) < inScope[v.Scope()]
		}
		// A request for all namespaces counts for each of them.
		m := mark{Version: max(inBucket[key], replied[Scope{Resource: group[0].Scope().Resource}])}
		if !behind {
			m.Digest = digestOf(group)
		}
		for _, v := range group {
			if reached := parseVersion(v.Version()); reached != 0 {
				m.Version = max(m.Version, reached)
			} else {
				m.Version = unknowable
			}
			if uneven, ok := v.(Uneven); ok {
				m.Version = max(m.Version, parseVersion(uneven.NewestVersion()))
			}
		}
		if m.Version == unknowable {
			continue
		}
		if all[key.resource] == nil {
			all[key.resource] = map[string]mark{}
		}
		all[key.resource][key.bucket] = m
	}
	return all
}

func (m marks) encode() string {
	text, err := json.Marshal(m)
	if err != nil || len(m) == 0 {
		return ""
	}
	return string(text)
}

// decodeMarks takes text that it cannot read for no marks, which only costs lists.
func decodeMarks(text string) marks {
	var m marks
	if json.Unmarshal([]byte(text), &m) != nil {
		return nil
	}
	return m
}

// markCheck compares the views that share a mark with it.
type markCheck struct {
	mark  mark
	views []View
	// digested is the sum of the views' versions when their digest was last found to differ.
	digested version
}

func (m marks) checks(views []View) (checks []*markCheck) {
	for key, group := range comparableViews(views) {
		if found, ok := m[key.resource][key.bucket]; ok {
			checks = append(checks, &markCheck{mark: found, views: group})
		}
	}
	return checks
}

// passed returns the views that have passed the mark.
func (c *markCheck) passed() (passed []View) {
	var sum version
	for _, v := range c.views {
		if !v.Synced() {
			continue
		}
		reached := parseVersion(v.Version())
		if sum += reached; reached.reaches(c.mark.Version) {
			passed = append(passed, v)
		}
	}
	if len(passed) < len(c.views) && c.mark.Digest != 0 && sum != c.digested {
		if c.digested = sum; digestOf(c.views) == c.mark.Digest {
			return c.views
		}
	}
	return passed
}

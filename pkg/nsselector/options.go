package nsselector

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
)

const (
	// Well under a controller's two-minute CacheSyncTimeout, which would end the manager.
	defaultSyncTimeout    = 10 * time.Second
	defaultDrainLogPeriod = time.Minute
)

// Options configure a [Selector]. Patterns or Labels must be set.
type Options struct {
	// Patterns are names and globs. Split at commas, they form one ordered list: "!" negates and
	// the last match decides, as in "team-*,!*-tmp,team-a-tmp". A list that starts with a negation
	// starts from all namespaces. Names alone need no permission to list Namespaces.
	Patterns []string

	// Labels must match the namespace's labels too, if set.
	Labels labels.Selector

	// MatchAny selects a namespace that matches either Patterns or Labels, instead of both.
	MatchAny bool

	// Watch says whether each namespace has watches of its own, or all share one for each kind.
	// With WatchShared or WatchAuto, the pattern "*" alone needs no permission to list Namespaces.
	// Default: WatchPerNamespace.
	Watch WatchMode

	// FollowShards caches only the namespaces of this replica's shards. It needs peering's Shards, by
	// namespace. A read of any other namespace, and a List across namespaces, fails with [ErrOutsideShare].
	FollowShards bool

	// Hold lists all of this operator's finalizers. A deselected namespace is then served in full until none is
	// left in it. Default: any finalizer keeps it dormant, which is served for deletions only.
	Hold []Hold

	// DrainStranded has each leader look for objects with finalizers in the namespaces that are not
	// selected, and treat those as deselected. Set it for the first rollout of a selection. If other deployments use
	// the same finalizers, set HandOver too.
	DrainStranded bool

	// HandOver matches the namespaces that other deployments of this operator serve. A deselected
	// namespace that matches is dropped whatever holds it, since its finalizers are now theirs to
	// remove. It has no effect on a selected namespace. Default: none.
	HandOver labels.Selector

	// Record names a ConfigMap that remembers which namespaces are served, so that one deselected
	// before or during a restart is still finalized. Each deployment needs its own. A failure to read it fails
	// readiness. Default: one beside peering's Lease, or else in the namespace of the operator's ServiceAccount,
	// whose failures are only logged.
	Record types.NamespacedName

	// Guard is the name of the RoleBinding, to a ClusterRole, that gives the operator its permissions in
	// each namespace. A finalizer keeps it during the namespace's deletion until the held objects
	// are gone. It needs Record, without which that finalizer could itself be stranded. Default: none.
	Guard string

	// PartialLists makes every List behave as with [AllowPartial].
	PartialLists bool

	// CompleteLists makes a List across namespaces wait until every namespace has synced, instead of
	// failing with [ErrIncomplete] while one is refused or does not answer. Only the List's context
	// bounds the wait. [AllowPartial] still overrides it for one List. It contradicts PartialLists.
	CompleteLists bool

	// SyncTimeout is how long a namespace may take to answer its first list. Reads of it and the
	// manager's start wait that long; then it is Degraded until it does answer. Default: 10s.
	SyncTimeout time.Duration

	// DrainLogPeriod is how often a namespace that still drains is logged. Default: 1m.
	DrainLogPeriod time.Duration
}

// Hold keeps a deselected namespace watched while an object in it has the finalizer. Objects that
// the cache's label or field selector excludes hold nothing.
type Hold struct {
	// Object gives the kind. It may be typed, unstructured or metadata-only.
	Object client.Object
	// Finalizer is one that this operator removes.
	Finalizer string
}

func (h Hold) validate() error {
	if kinds.IsNil(h.Object) {
		return errors.New("its Object is nil; set it to an empty object of the kind")
	}
	if problems := content.IsLabelKey(h.Finalizer); len(problems) > 0 {
		return fmt.Errorf("its Finalizer %q is not valid; set it to a name such as example.com/cleanup: %s", h.Finalizer, problems[0])
	}
	return nil
}

func (o Options) withDefaults() (Options, error) {
	for i, hold := range o.Hold {
		if err := hold.validate(); err != nil {
			return o, fmt.Errorf("nsselector: Options.Hold[%d]: %w", i, err)
		}
	}
	if o.hasRecord() {
		if err := validateRecordName(o.Record); err != nil {
			return o, fmt.Errorf("nsselector: Options.Record: %w", err)
		}
	}
	switch {
	case !o.Watch.isValid():
		return o, fmt.Errorf("nsselector: Options.Watch is %d; set it to WatchPerNamespace, WatchShared or WatchAuto", o.Watch)
	case len(content.IsPathSegmentName(o.Guard)) > 0, strings.ContainsAny(o.Guard, `${<"'`):
		// RBAC allows an unexpanded variable or quotes in a name, but the guard would then pin nothing.
		return o, fmt.Errorf("nsselector: Options.Guard is %q; set it to the name of a RoleBinding, as in my-operator", o.Guard)
	case o.Guard != "" && !o.hasRecord():
		return o, errors.New("nsselector: Options.Guard is set without Options.Record; set that too, " +
			"or a namespace deselected during a restart would keep the guard's finalizer")
	case o.PartialLists && o.CompleteLists:
		return o, errors.New("nsselector: Options.PartialLists and Options.CompleteLists are both set; " +
			"keep CompleteLists, and pass AllowPartial() to each List that may leave namespaces out")
	case o.FollowShards && o.CompleteLists:
		return o, errors.New("nsselector: Options.FollowShards and Options.CompleteLists are both set, " +
			"but no replica could ever complete a List across namespaces; unset one")
	case o.SyncTimeout < 0:
		return o, errors.New("nsselector: Options.SyncTimeout is negative; leave it zero for the default")
	case o.DrainLogPeriod < 0:
		return o, errors.New("nsselector: Options.DrainLogPeriod is negative; leave it zero for the default")
	}
	o.SyncTimeout = cmp.Or(o.SyncTimeout, defaultSyncTimeout)
	o.DrainLogPeriod = cmp.Or(o.DrainLogPeriod, defaultDrainLogPeriod)
	return o, nil
}

func (o Options) hasRecord() bool { return o.Record != types.NamespacedName{} }

func validateRecordName(name types.NamespacedName) error {
	if len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
		return fmt.Errorf("%q is not the namespace and name of a ConfigMap; set both, as in my-system/my-operator-namespaces", strings.TrimSuffix(name.String(), "/"))
	}
	return nil
}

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

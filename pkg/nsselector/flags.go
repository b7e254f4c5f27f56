package nsselector

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/nspattern"
)

// BindFlags adds --namespaces, --namespace-labels and further flags that start with --namespace-.
// Their defaults are the values already in o. An empty value, as from an unset variable in a manifest, never undoes a
// default in a way that selects more or remembers less.
func (o *Options) BindFlags(fs *flag.FlagSet) {
	fs.Var(&patternsFlag{patterns: &o.Patterns, hasLabels: o.Labels != nil && !o.Labels.Empty()}, "namespaces",
		"Comma-separated `patterns` of the namespaces to watch: names and globs. A leading ! excludes, and the last match decides.")
	fs.Var(labelsFlag{&o.Labels}, "namespace-labels",
		"Label `selector` that a namespace must match to be watched.")
	fs.BoolVar(&o.MatchAny, "namespace-match-any", o.MatchAny,
		"Watch a namespace that matches either --namespaces or --namespace-labels, instead of both.")
	fs.TextVar(&o.Watch, "namespace-watch", o.Watch,
		"The `mode` of watching: per-namespace, shared (one cluster-wide watch for each kind) or auto (shared where that is permitted).")
	fs.BoolVar(&o.FollowShards, "namespace-follow-shards", o.FollowShards,
		"Cache only the namespaces of this replica's shards. Needs --peering-shards.")
	fs.BoolVar(&o.DrainStranded, "namespace-drain-stranded", o.DrainStranded,
		"Find and drain the namespaces that are not selected but have this operator's finalizers.")
	fs.Var(labelsFlag{&o.HandOver}, "namespace-handover-labels",
		"Label `selector` of the namespaces that other deployments serve. They are dropped without draining when deselected.")
	fs.Var(recordFlag{&o.Record}, "namespace-record",
		"ConfigMap, as `namespace/name`, that remembers the namespaces served so that they are finalized across restarts. By default the operator makes one in its own namespace.")
	fs.Var((*guardFlag)(&o.Guard), "namespace-guard",
		"`Name` of the operator's RoleBinding in each namespace, to keep during namespace deletion. Needs --namespace-record.")
	fs.DurationVar(&o.SyncTimeout, "namespace-sync-timeout", cmp.Or(o.SyncTimeout, defaultSyncTimeout),
		"How long a namespace may take to answer its first list before it counts as degraded.")
}

// patternsFlag replaces the default when first given, and appends after that.
type patternsFlag struct {
	patterns *[]string
	given    bool
	// hasLabels is whether the program has a label selector, which would select more without the patterns.
	hasLabels bool
}

func (f *patternsFlag) String() string {
	if f.patterns == nil {
		return ""
	}
	return strings.Join(*f.patterns, ",")
}

func (f *patternsFlag) Set(text string) error {
	list, err := nspattern.ParseInput(text)
	if err != nil {
		return err
	}
	if list.Empty() && f.hasLabels {
		return nil
	}
	if !f.given {
		*f.patterns, f.given = nil, true
	}
	if !list.Empty() {
		*f.patterns = append(*f.patterns, list.String())
	}
	return nil
}

type labelsFlag struct{ selector *labels.Selector }

func (f labelsFlag) String() string {
	if f.selector == nil || *f.selector == nil {
		return ""
	}
	return (*f.selector).String()
}

func (f labelsFlag) Set(text string) error {
	text = strings.TrimFunc(text, func(char rune) bool { return char == ',' || unicode.IsSpace(char) })
	if text == "" {
		if *f.selector != nil && (*f.selector).Empty() {
			*f.selector = nil // With no patterns either, it would select everything.
		}
		return nil
	}
	selector, err := labels.Parse(text)
	if err != nil {
		return fmt.Errorf("%w; write requirements with commas between them, as in team=a,tier in (web,db)", err)
	}
	*f.selector = selector
	return nil
}

type recordFlag struct{ name *types.NamespacedName }

func (f recordFlag) String() string {
	if f.name == nil || *f.name == (types.NamespacedName{}) {
		return ""
	}
	return f.name.String()
}

func (f recordFlag) Set(text string) error {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil
	}
	var name types.NamespacedName
	name.Namespace, name.Name, _ = strings.Cut(text, "/")
	if err := validateRecordName(name); err != nil {
		return err
	}
	*f.name = name
	return nil
}

type guardFlag string

func (f *guardFlag) String() string { return string(*f) }

func (f *guardFlag) Set(text string) error {
	*f = cmp.Or(guardFlag(text), *f)
	return nil
}

// MarshalText implements [encoding.TextMarshaler].
func (m WatchMode) MarshalText() ([]byte, error) {
	if !m.isValid() {
		return nil, fmt.Errorf("nsselector: Watch is %d; use WatchPerNamespace, WatchShared or WatchAuto", m)
	}
	return []byte(watchModeNames[m]), nil
}

// UnmarshalText accepts "per-namespace", "shared" and "auto", in any letter case. Empty text keeps the
// program's choice.
func (m *WatchMode) UnmarshalText(text []byte) error {
	name := strings.ToLower(strings.TrimSpace(string(text)))
	if name == "" {
		return nil
	}
	mode := slices.Index(watchModeNames, name)
	if mode < 0 {
		return fmt.Errorf(`nsselector: Watch is %q; use "per-namespace", "shared" or "auto"`, text)
	}
	*m = WatchMode(mode)
	return nil
}

package nsselector_test

import (
	"flag"
	"io"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

func TestBadOptionsNameTheField(t *testing.T) {
	all, record := []string{"*"}, types.NamespacedName{Namespace: "system", Name: "served"}
	for message, opts := range map[string]nsselector.Options{
		"Options.Patterns is empty":                      {Patterns: []string{" , "}},
		`Options.Patterns is not valid: pattern "A"`:     {Patterns: []string{"a,A"}},
		"Options.Hold[0]: its Object is nil":             {Patterns: all, Hold: []nsselector.Hold{{Object: (*testapi.Widget)(nil), Finalizer: "a/b"}}},
		`Options.Hold[0]: its Finalizer ""`:              {Patterns: all, Hold: []nsselector.Hold{{Object: &testapi.Widget{}}}},
		"Options.Record:":                                {Patterns: all, Record: types.NamespacedName{Name: "served"}},
		"Options.Guard is set without Options.Record":    {Patterns: all, Guard: "operator"},
		`Options.Guard is "a/b"`:                         {Patterns: all, Guard: "a/b", Record: record},
		"Options.PartialLists and Options.CompleteLists": {Patterns: all, PartialLists: true, CompleteLists: true},
		"Options.Watch is 3":                             {Patterns: all, Watch: 3},
		"Options.FollowShards and Options.CompleteLists": {Patterns: all, FollowShards: true, CompleteLists: true},
		"Options.SyncTimeout is negative":                {Patterns: all, SyncTimeout: -1},
		"Options.DrainLogPeriod is negative":             {Patterns: all, DrainLogPeriod: -1},
	} {
		NewWithT(t).Expect(nsselector.New(opts)).Error().To(MatchError(HavePrefix("nsselector: " + message)))
	}
}

func parseFlags(opts *nsselector.Options, args ...string) error {
	flags := flag.NewFlagSet("operator", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	opts.BindFlags(flags)
	return flags.Parse(args)
}

func TestFlagsReplaceTheDefaultsAndForgiveSpacesAndCommas(t *testing.T) {
	g := NewWithT(t)
	opts := nsselector.Options{Patterns: []string{"default"}}
	g.Expect(parseFlags(&opts,
		"--namespaces= a , team-*,", "--namespaces=!team-old", "--namespace-labels= tier in (a, b) , live, ", "--namespace-match-any",
		"--namespace-handover-labels=shard", "--namespace-record=system/served", "--namespace-guard=operator", "--namespace-sync-timeout=3s",
	)).To(Succeed())
	g.Expect(opts.Labels.String()).To(Equal("live,tier in (a,b)"))
	g.Expect(opts.HandOver.String()).To(Equal("shard"))
	g.Expect(nsselector.New(opts)).NotTo(BeNil())
	opts.Labels, opts.HandOver = nil, nil
	g.Expect(opts).To(Equal(nsselector.Options{
		Patterns: []string{"a,team-*", "!team-old"}, MatchAny: true, Guard: "operator", SyncTimeout: 3 * time.Second,
		Record: types.NamespacedName{Namespace: "system", Name: "served"},
	}))
}

func TestTheFlagsOfWatchesAndShards(t *testing.T) {
	g := NewWithT(t)
	for text, mode := range map[string]nsselector.WatchMode{
		"per-namespace": nsselector.WatchPerNamespace, "Shared": nsselector.WatchShared, "auto": nsselector.WatchAuto, "": nsselector.WatchAuto,
	} {
		opts := nsselector.Options{Watch: nsselector.WatchAuto}
		g.Expect(parseFlags(&opts, "--namespace-watch="+text, "--namespace-follow-shards", "--namespace-drain-stranded")).To(Succeed())
		g.Expect(opts).To(Equal(nsselector.Options{Watch: mode, FollowShards: true, DrainStranded: true, SyncTimeout: 10 * time.Second}))
	}
}

func TestEmptyFlagsSelectNothingRatherThanEverything(t *testing.T) {
	g := NewWithT(t)
	opts := nsselector.Options{Patterns: []string{"a"}, Labels: labels.Everything()}
	g.Expect(parseFlags(&opts, "--namespaces=", "--namespace-labels= ", "--namespace-record=")).To(Succeed())
	g.Expect(nsselector.New(opts)).Error().To(MatchError(ContainSubstring("Options.Patterns is empty")))
}

func TestEmptyFlagsKeepWhatTheProgramHasSet(t *testing.T) {
	g, selector := NewWithT(t), labels.SelectorFromSet(labels.Set{"tier": "paid"})
	program := nsselector.Options{
		Patterns: []string{"team-*"}, Labels: selector, HandOver: selector, Guard: "operator", SyncTimeout: time.Second,
		Record: types.NamespacedName{Namespace: "system", Name: "served"},
	}
	for _, name := range []string{"namespace-labels", "namespaces", "namespace-handover-labels", "namespace-record", "namespace-guard"} {
		opts := program
		g.Expect(parseFlags(&opts, "--"+name+"=")).To(Succeed())
		g.Expect(opts).To(Equal(program), name)
	}
}

func TestBadFlagsFailAndChangeNothing(t *testing.T) {
	for _, arg := range []string{"--namespaces=a,B", "--namespace-labels=a in", "--namespace-record=served", "--namespace-watch=cluster"} {
		opts := nsselector.Options{Patterns: []string{"default"}}
		name, _, _ := strings.Cut(arg[1:], "=")
		NewWithT(t).Expect(parseFlags(&opts, arg)).To(MatchError(ContainSubstring(name)))
		NewWithT(t).Expect(opts).To(HaveField("Patterns", ConsistOf("default")))
	}
}

func TestHelpShowsTheDefaults(t *testing.T) {
	opts := nsselector.Options{Patterns: []string{"a", "b"}, Labels: labels.SelectorFromSet(labels.Set{"on": "yes"})}
	flags, help := flag.NewFlagSet("operator", flag.ContinueOnError), &strings.Builder{}
	flags.SetOutput(help)
	opts.BindFlags(flags)
	flags.PrintDefaults()
	NewWithT(t).Expect(help.String()).To(And(ContainSubstring("(default a,b)"), ContainSubstring("(default on=yes)"), Not(ContainSubstring("panic"))))
}

func TestWhatTemplatesAndHabitsProduceIsRefusedWithAnExample(t *testing.T) {
	for _, arg := range []string{
		"--namespaces=[payments shipping]",
		"--namespaces=[payments]",
		"--namespaces=[qa]",
		"--namespaces=[team-*]",
		"--namespaces=[]",
		"--namespaces=a,![b]",
		"--namespaces=[payments, shipping]",
		`--namespaces=["payments","shipping"]`,
		"--namespaces={payments,shipping}",
		"--namespaces=- payments\n- shipping",
		"--namespaces=payments\nshipping",
		"--namespaces=payments;shipping",
		`--namespaces="payments,shipping"`,
		"--namespaces=$(WATCH_NAMESPACE)",
		"--namespaces=a,${OTHER}",
		"--namespaces={{ .Values.namespaces }}",
		"--namespaces=<no value>",
		"--namespaces=--leader-elect",
		"--namespaces=^team-.*$",
		"--namespaces=team=payments",
		"--namespace-labels=map[team:payments]",
		`--namespace-labels={"team":"payments"}`,
		"--namespace-labels=team: payments",
		"--namespace-labels=[team=payments]",
		"--namespace-labels='team=payments'",
		`--namespace-labels=team="payments"`,
		"--namespace-labels=team=$(TEAM)",
		"--namespace-labels=team=pay*",
		"--namespace-labels=team=a tier=web",
		"--namespace-handover-labels=$SHARD_LABEL",
	} {
		NewWithT(t).Expect(parseFlags(&nsselector.Options{}, arg)).To(MatchError(ContainSubstring("with commas between them, as in")), arg)
	}

	g, record := NewWithT(t), types.NamespacedName{Namespace: "system", Name: "served"}
	g.Expect(nsselector.New(nsselector.Options{Patterns: []string{"[payments]"}})).Error().To(MatchError(ContainSubstring("commas")))
	g.Expect(nsselector.New(nsselector.Options{Patterns: []string{"a"}, Record: record, Guard: "$(NAME)"})).Error().To(MatchError(ContainSubstring(`Options.Guard is "$(NAME)"`)))
	g.Expect(nsselector.New(nsselector.Options{Patterns: []string{"[a-z],[^a],[ab]*,team-[ab],[ab][cd]"}})).NotTo(BeNil())
}

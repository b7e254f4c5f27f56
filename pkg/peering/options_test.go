package peering

import (
	"flag"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

func electing() manager.Options {
	return manager.Options{LeaderElection: true, LeaderElectionID: "id", LeaderElectionNamespace: "ns"}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, spoil := range map[string]func(*manager.Options, *Options){
		"Options.Name is empty":                           func(m *manager.Options, _ *Options) { m.LeaderElectionID = "" },
		`Options.Name "a,b"`:                              func(_ *manager.Options, o *Options) { o.Name = "a,b" },
		`Options.Namespace "a/b"`:                         func(_ *manager.Options, o *Options) { o.Namespace = "a/b" },
		`Options.Identity is "\x1b[2J"`:                   func(_ *manager.Options, o *Options) { o.Identity = "\x1b[2J" },
		`Options.Identity is "xxx`:                        func(_ *manager.Options, o *Options) { o.Identity = strings.Repeat("x", maxText+1) },
		"Options.LeaseDuration is -1s":                    func(_ *manager.Options, o *Options) { o.LeaseDuration = -time.Second },
		"Options.LeaseDuration is 2562047h":               func(_ *manager.Options, o *Options) { o.LeaseDuration = math.MaxInt64 },
		"Options.RenewDeadline":                           func(m *manager.Options, _ *Options) { m.RenewDeadline = new(15 * time.Second) },
		"Options.RenewInterval":                           func(_ *manager.Options, o *Options) { o.RenewInterval = 10 * time.Second },
		"Options.Priority is set":                         func(m *manager.Options, o *Options) { m.LeaderElection, o.Priority = false, 1 },
		"Options.Standalone and Options.Dev":              func(_ *manager.Options, o *Options) { o.Standalone, o.Dev = true, true },
		"(--peering-shards) is -1":                        func(_ *manager.Options, o *Options) { o.Shards = -1 },
		"set it from 1 to 1024":                           func(_ *manager.Options, o *Options) { o.Shards = 1025 },
		"Options.ShardBy is 2":                            func(_ *manager.Options, o *Options) { o.ShardBy = 2 },
		"Options.Shards is set, but there is no election": func(m *manager.Options, o *Options) { m.LeaderElection, o.Shards = false, 4 },
		"LeaderElectionResourceLock is":                   func(m *manager.Options, _ *Options) { m.LeaderElectionResourceLock = "configmaps" },
		"LeaderElectionResourceLockInterface": func(m *manager.Options, _ *Options) {
			m.LeaderElectionResourceLockInterface = &resourcelock.LeaseLock{}
		},
	} {
		mgrOpts, opts := electing(), Options{}
		spoil(&mgrOpts, &opts)
		NewWithT(t).Expect(NewManager(nil, mgrOpts, opts)).Error().To(MatchError(ContainSubstring(want)))
	}
}

func TestOptionsComeFromTheManagerAndThenFromDefaults(t *testing.T) {
	g := NewWithT(t)
	g.Expect(Options{Identity: "me"}.inherit(electing()).complete()).To(Equal(Options{
		Name: "id", Namespace: "ns", Identity: "me", OnTermEnd: TermEndExit, Grace: 5 * time.Second, ShutdownTimeout: 30 * time.Second,
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RenewInterval: 3750 * time.Millisecond,
	}))

	mgrOpts := electing()
	mgrOpts.LeaseDuration, mgrOpts.RenewDeadline, mgrOpts.RetryPeriod = new(time.Hour), new(40*time.Second), new(5*time.Second)
	mgrOpts.GracefulShutdownTimeout = new(-time.Second)
	g.Expect(Options{Name: "mine", Identity: "me", LeaseDuration: 59500 * time.Millisecond, Grace: -1, Dev: true}.inherit(mgrOpts).complete()).To(Equal(Options{
		Name: "mine", Namespace: "ns", Identity: "me", OnTermEnd: TermEndExit, ShutdownTimeout: -time.Second, Dev: true, Priority: math.MaxInt32,
		LeaseDuration: time.Minute, RenewDeadline: 40 * time.Second, RenewInterval: 5 * time.Second,
	}))
}

func TestFlagsSetEveryOptionAndKeepTheirDefaults(t *testing.T) {
	g := NewWithT(t)
	parse := func(opts Options, args string) (Options, error) {
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		opts.BindFlags(flags)
		err := flags.Parse(strings.Fields(args))
		return opts, err
	}
	all := Options{Name: "n", Namespace: "ns", Identity: "me", Priority: -3, LeaseDuration: 5, RenewDeadline: 4, RenewInterval: 3, Grace: 2, ShutdownTimeout: 1, Standalone: true, Dev: true}
	g.Expect(parse(Options{}, `--peering-name=n --peering-namespace=ns --peering-identity=me --peering-priority=-3
		--peering-lease-duration=5ns --peering-renew-deadline=4ns --peering-renew-interval=3ns --peering-grace=2ns
		--peering-shutdown-timeout=1ns --peering-standalone --peering-dev`)).To(Equal(all))
	g.Expect(parse(all, "")).To(Equal(all))
	g.Expect(parse(Options{}, "--peering-priority=2147483648")).Error().To(MatchError(ContainSubstring("to 2147483647")))
}

func TestShardFlagsTakeWhatPeopleType(t *testing.T) {
	g := NewWithT(t)
	parse := func(args ...string) (Options, error) {
		opts, flags := Options{ShardBy: ShardByObject, Singletons: "quota"}, flag.NewFlagSet("", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		opts.BindFlags(flags)
		if err := flags.Parse(args); err != nil {
			return opts, err
		}
		return opts.inherit(electing()).complete()
	}
	g.Expect(parse("--peering-shards=64", "--peering-shard-by= Namespace", "--peering-singletons=ipam, quota,")).To(And(
		HaveField("Shards", 64), HaveField("ShardBy", ShardByNamespace), HaveField("Singletons", "ipam,quota")))
	g.Expect(parse("--peering-shard-by=", "--peering-singletons=")).To(And(HaveField("ShardBy", ShardByObject), HaveField("Singletons", "quota")))
	_, err := parse("--peering-shard-by=name")
	g.Expect(err).To(MatchError(ContainSubstring(`use "namespace" or "object"`)))
}

func TestOnTermEndTakesWhatPeopleType(t *testing.T) {
	g := NewWithT(t)
	parse := func(text string) (TermEnd, error) {
		opts, flags := Options{OnTermEnd: TermEndExit}, flag.NewFlagSet("", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		opts.BindFlags(flags)
		err := flags.Parse([]string{"--peering-on-term-end=" + text})
		return opts.OnTermEnd, err
	}
	g.Expect(parse(" Pause\n")).To(Equal(TermEndPause))
	for text, want := range map[string]TermEnd{"pause": TermEndPause, "exit": TermEndExit, "": TermEndExit} {
		g.Expect(parse(text)).To(Equal(want))
	}
	_, err := parse("restart")
	g.Expect(err).To(MatchError(ContainSubstring(`use "exit" or "pause"`)))
	g.Expect(NewManager(nil, electing(), Options{OnTermEnd: "restart"})).Error().To(MatchError(ContainSubstring(`Options.OnTermEnd is "restart"`)))
}

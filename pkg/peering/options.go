package peering

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/peering/internal/campaign"
)

const (
	namespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
	// defaultShutdownTimeout is a manager's default GracefulShutdownTimeout.
	defaultShutdownTimeout = 30 * time.Second
	maxText                = campaign.MaxText
)

// Options configure a peer.
type Options struct {
	// Name and Namespace are those of the Lease. [NewManager] defaults them to the manager's
	// LeaderElectionID and LeaderElectionNamespace. Namespace then defaults to the pod's own.
	Name, Namespace string
	// Identity names this replica in the Lease, in logs and in Events. It defaults to the host name
	// and a random suffix. Processes that share one still exclude each other.
	Identity string
	// Priority decides who is active: the highest that is ready. Equals never displace one another.
	Priority int32
	// OnTermEnd says whether the end of a term stops the manager, which is the default, or pauses its work.
	OnTermEnd TermEnd
	// ReleaseOnCancel releases the Lease just before the manager's Start returns, so that the successor
	// need not wait for it to expire. The process must then exit at once. [NewManager] also takes the
	// manager's LeaderElectionReleaseOnCancel. [TermEndPause] and Shards imply it.
	ReleaseOnCancel bool

	// Shards divides the keys into this many shards, at most 1024, and has every ready replica of the
	// highest priority work on its share. 0 means one active replica. It needs [NewManager]. Read
	// docs/peering.md first: some reconcilers must be Singletons.
	Shards int
	// ShardBy says what part of a key decides its shard. It has no effect without Shards.
	ShardBy ShardBy
	// Sharded names the controllers that may be sharded, as in "widget,gadget", or is "*" for all but the
	// Singletons. The manager refuses to start if a controller with one worker, or with a source outside its cache,
	// is in neither. A controller or timer that is added after the start is sharded only if it is named here, and
	// then every replica must add it.
	Sharded string
	// Singletons names the controllers and timers that run only on the leader, for every key, although there are
	// Shards, as in "ipam,quota". A builder names a controller after its kind, in lower case, unless
	// Named is called.
	// It wins over Sharded. With Shards, a name that matches nothing stops the manager.
	Singletons string

	// LeaseDuration is how long the others wait for a holder that has gone silent. It is rounded up
	// to whole seconds. It defaults to the manager's, else 15s.
	LeaseDuration time.Duration
	// RenewDeadline is how long the holder works on after its last good renewal. It defaults to the
	// manager's, else two thirds of LeaseDuration, and is then extended just enough to ride out the
	// outages that the built-in election does: from 10s to 11.75s at the defaults. The rest of the
	// lease is the time that aborted work has to return.
	RenewDeadline time.Duration
	// RenewInterval is the time between renewals. It defaults to the manager's RetryPeriod, else
	// three eighths of RenewDeadline.
	// At most half of RenewDeadline is used.
	RenewInterval time.Duration

	// Grace is how long a reconcile that is under way at a hand-over or a shutdown runs before its
	// context ends. It defaults to 5s, or to half of ShutdownTimeout if that is less; a negative value
	// means none. Runnables apply their own.
	Grace time.Duration
	// ShutdownTimeout is how long a stopping peer renews for work that has not returned. It then
	// gives up without releasing the Lease. It defaults to the manager's GracefulShutdownTimeout,
	// else 30s; a negative value means no limit. [NewManager] raises the manager's to match it.
	ShutdownTimeout time.Duration

	// Standalone holds no election: the replica is always active and needs no Lease.
	// [NewManager] also sets it if LeaderElection is false.
	Standalone bool
	// Dev takes over from the cluster's replicas until this process exits. It sets the highest
	// Priority, and makes [NewManager] join the election even if LeaderElection is false.
	// A breakpoint that outlasts RenewDeadline costs the Lease; a longer LeaseDuration prevents that.
	Dev bool
}

// BindFlags adds a --peering-* flag for each option but ReleaseOnCancel, which depends on the code of main.
// Their defaults are the values already in o.
func (o *Options) BindFlags(fs *flag.FlagSet) {
	fs.StringVar(&o.Name, "peering-name", o.Name, "Name of the election's Lease. If empty, the manager's leader election ID.")
	fs.StringVar(&o.Namespace, "peering-namespace", o.Namespace, "Namespace of the election's Lease. If empty, the manager's leader election namespace, else the pod's.")
	fs.StringVar(&o.Identity, "peering-identity", o.Identity, "Name of this replica in the election. If empty, the host name and a random suffix.")
	fs.Var((*priorityFlag)(&o.Priority), "peering-priority", "The replica with the highest `number` is active. Equals never displace one another.")
	fs.TextVar(&o.OnTermEnd, "peering-on-term-end", o.OnTermEnd, "What the end of a term does: `exit` stops the process as the built-in election does, and pause keeps it as a standby. If empty, exit.")
	fs.IntVar(&o.Shards, "peering-shards", o.Shards, "Divide the keys into this many shards, and have every replica work on its share. If 0, one replica is active.")
	fs.TextVar(&o.ShardBy, "peering-shard-by", o.ShardBy, "What decides a key's shard: its `namespace`, or for object also its name.")
	fs.Var((*namesFlag)(&o.Sharded), "peering-sharded", "Further controllers that may be sharded: `names` with commas between, or * for all but the singletons.")
	fs.Var((*namesFlag)(&o.Singletons), "peering-singletons", "Further controllers and timers that run only on the leader although there are shards: `names` with commas between.")
	fs.DurationVar(&o.LeaseDuration, "peering-lease-duration", o.LeaseDuration, "How long others wait for a silent holder. If 0, the manager's, else 15s.")
	fs.DurationVar(&o.RenewDeadline, "peering-renew-deadline", o.RenewDeadline, "How long the holder works on without a renewal. If 0, the manager's, else 2/3 of the lease duration.")
	fs.DurationVar(&o.RenewInterval, "peering-renew-interval", o.RenewInterval, "Time between renewals. If 0, the manager's retry period, else 3/8 of the renew deadline.")
	fs.DurationVar(&o.Grace, "peering-grace", o.Grace, "How long a reconcile may run on at a hand-over or shutdown. If 0, 5s or half the shutdown timeout; if negative, not at all.")
	fs.DurationVar(&o.ShutdownTimeout, "peering-shutdown-timeout", o.ShutdownTimeout, "How long a stopping replica waits for its work. If 0, the manager's, else 30s; if negative, for ever.")
	fs.BoolVar(&o.Standalone, "peering-standalone", o.Standalone, "Hold no election and always be active.")
	fs.BoolVar(&o.Dev, "peering-dev", o.Dev, "Take over from the cluster's replicas until this process exits.")
}

type priorityFlag int32

func (p *priorityFlag) String() string { return strconv.Itoa(int(*p)) }

func (p *priorityFlag) Set(text string) error {
	value, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return fmt.Errorf("use a whole number from %d to %d", math.MinInt32, math.MaxInt32)
	}
	*p = priorityFlag(value)
	return nil
}

// complete validates o and returns it with its defaults.
func (o Options) complete() (Options, error) {
	o.ShutdownTimeout = cmp.Or(o.ShutdownTimeout, defaultShutdownTimeout)
	if o.Grace == 0 && o.ShutdownTimeout > 0 {
		o.Grace = min(term.DefaultGrace, o.ShutdownTimeout/2) // work that waits for its context must be able to return in time
	}
	o.Grace = max(cmp.Or(o.Grace, term.DefaultGrace), 0)
	o.OnTermEnd = cmp.Or(o.OnTermEnd, TermEndExit)
	if o.Identity == "" {
		o.Identity = hostname() + "_" + campaign.NewInstance()
	}
	if err := errors.Join(checkText("Options.Identity", o.Identity), o.completeTiming(), o.completeSharding()); err != nil {
		return o, err
	}

	switch {
	case !o.OnTermEnd.isValid():
		return o, fmt.Errorf("peering: Options.OnTermEnd is %.400q; set it to TermEndExit or TermEndPause", o.OnTermEnd)
	case o.Standalone && o.Dev:
		return o, errors.New("peering: Options.Standalone and Options.Dev are both set, but a standalone replica would work beside the cluster's; unset one")
	case o.Standalone && o.Priority != 0:
		return o, errors.New("peering: Options.Priority is set, but there is no election; set the manager's LeaderElection and unset Options.Standalone, or leave Priority at 0")
	case o.Standalone:
		return o, nil
	case o.Dev:
		o.Priority = math.MaxInt32
	}

	if o.Name == "" {
		return o, errors.New("peering: Options.Name is empty; set it, or with NewManager the manager's LeaderElectionID, to the name of the Lease")
	}
	if o.Namespace == "" {
		own, err := os.ReadFile(namespaceFile)
		if err != nil {
			return o, fmt.Errorf("peering: Options.Namespace is empty and this is not a pod; set it (--peering-namespace) to the namespace of the Lease: %w", err)
		}
		o.Namespace = strings.TrimSpace(string(own))
	}
	return o, checkKey("Options.", o.Namespace, o.Name)
}

func (o *Options) completeTiming() error {
	// Beyond this a duration is a mistake, and multiples of it could overflow.
	const longest = 24 * time.Hour
	if o.LeaseDuration < 0 || o.LeaseDuration > longest {
		return fmt.Errorf("peering: Options.LeaseDuration is %s; set it between 1s and %s", o.LeaseDuration, longest)
	}
	timing := o.timing().WithDefaults()
	o.LeaseDuration, o.RenewDeadline, o.RenewInterval = timing.LeaseDuration, timing.RenewDeadline, timing.RenewInterval
	switch {
	case o.RenewDeadline <= 0 || o.RenewDeadline >= o.LeaseDuration:
		return fmt.Errorf("peering: Options.RenewDeadline (or the manager's) is %s; set it above 0 and below the lease duration of %s", o.RenewDeadline, o.LeaseDuration)
	case o.RenewInterval <= 0 || o.RenewInterval >= o.RenewDeadline:
		return fmt.Errorf("peering: Options.RenewInterval (or the manager's RetryPeriod) is %s; set it above 0 and below the renew deadline of %s", o.RenewInterval, o.RenewDeadline)
	}
	return nil
}

func (o *Options) timing() election.Timing {
	return election.Timing{LeaseDuration: o.LeaseDuration, RenewDeadline: o.RenewDeadline, RenewInterval: o.RenewInterval}
}

// hardyTiming returns the timing of options that are complete. A deadline that the adopter has given
// to peering itself is exact. One that comes from the manager means what it does to the built-in election.
func (o *Options) hardyTiming(given Options, mgrOpts manager.Options) election.Timing {
	if given.RenewDeadline != 0 {
		return o.timing()
	}
	return o.timing().AsHardyAsStock(ptr.Deref(mgrOpts.RenewDeadline, 0), ptr.Deref(mgrOpts.RetryPeriod, 0))
}

func checkKey(prefix, namespace, name string) error {
	if flaws := validation.IsDNS1123Subdomain(name); len(flaws) > 0 {
		return fmt.Errorf("peering: %sName %q cannot name a Lease: %s", prefix, name, strings.Join(flaws, "; "))
	}
	if flaws := validation.IsDNS1123Label(namespace); len(flaws) > 0 {
		return fmt.Errorf("peering: %sNamespace %q cannot name a namespace: %s", prefix, namespace, strings.Join(flaws, "; "))
	}
	return nil
}

// checkText refuses what would not come back from the server as it was written.
func checkText(field, text string) error {
	if len(text) > maxText || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("peering: %s is %.400q; use one line of UTF-8 text, of at most %d bytes", field, text, maxText)
	}
	return nil
}

func hostname() string {
	host, _ := os.Hostname() // the name is for people; the instance is what is unique
	return cmp.Or(host, "unknown")
}

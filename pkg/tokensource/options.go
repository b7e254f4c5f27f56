package tokensource

import (
	"cmp"
	"flag"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	defaultName      = "default"
	defaultRefreshAt = 0.8
	defaultPeriod    = time.Minute
	defaultTimeout   = 10 * time.Second
)

// Options configure [Credentials]. The zero value works.
type Options struct {
	// Name distinguishes several Credentials in logs and metrics. The default is "default".
	Name string
	// File is the path that --token-file sets. If the source passed to [New] is nil, New reads this
	// file. Otherwise New ignores it, and the caller may use it, for example in a [Chain].
	File string
	// RefreshAt is the fraction of a token's lifetime by which the next token is fetched, above 0 and
	// below 1. Jitter makes each refresh up to an eighth earlier. The default is 0.8.
	RefreshAt float64
	// Period is how often a token with no known expiry is read again. The default is one minute.
	Period time.Duration
	// Timeout bounds one call to the source. The default is 10 seconds.
	Timeout time.Duration
	// Logger receives the log lines, and is passed to the source in its context. The default is
	// controller-runtime's.
	Logger logr.Logger
}

// BindFlags adds --token-file, --token-period and --token-timeout to fs. Their defaults are the
// values in o.
func (o *Options) BindFlags(fs *flag.FlagSet) {
	fs.StringVar(&o.File, "token-file", o.File,
		"File that holds the bearer token. It is read again as it rotates.")
	fs.DurationVar(&o.Period, "token-period", o.Period,
		"How often to read again a token with no known expiry. 0 means 1m. A file is read at least every 5s.")
	fs.DurationVar(&o.Timeout, "token-timeout", o.Timeout,
		"Time limit for fetching one token. 0 means 10s.")
}

func (o Options) withDefaults() (Options, error) {
	o.Name = cmp.Or(o.Name, defaultName)
	o.RefreshAt = cmp.Or(o.RefreshAt, defaultRefreshAt)
	o.Period = cmp.Or(o.Period, defaultPeriod)
	o.Timeout = cmp.Or(o.Timeout, defaultTimeout)
	if o.Logger.IsZero() {
		o.Logger = log.Log.WithName("tokensource")
	}
	isShare := o.RefreshAt > 0 && o.RefreshAt < 1 // false for NaN too
	switch {
	case !utf8.ValidString(o.Name):
		return o, fmt.Errorf("tokensource: Options.Name is %q; set it to valid UTF-8, as a metric label must be", o.Name)
	case !isShare:
		return o, fmt.Errorf("tokensource: Options.RefreshAt is %v; set it to a share above 0 and below 1, such as 0.8", o.RefreshAt)
	case o.Period < 0:
		return o, fmt.Errorf("tokensource: Options.Period (--token-period) is %v; set it to a positive duration, or 0 for the default", o.Period)
	case o.Timeout < 0:
		return o, fmt.Errorf("tokensource: Options.Timeout (--token-timeout) is %v; set it to a positive duration, or 0 for the default", o.Timeout)
	}
	return o, nil
}

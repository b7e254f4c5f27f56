package tokensource

import (
	"net/url"
	"strings"
)

// origin is the only scheme, host and port that a token is sent to.
type origin struct{ scheme, host, port string }

func originOf(u *url.URL) origin {
	o := origin{scheme: u.Scheme, host: strings.ToLower(u.Hostname()), port: u.Port()}
	switch {
	case o.port != "":
	case o.scheme == "https":
		o.port = "443"
	case o.scheme == "http":
		o.port = "80"
	}
	return o
}

func (o origin) valid() bool { return o.host != "" && (o.scheme == "https" || o.scheme == "http") }

func (o origin) matches(u *url.URL) bool { return u != nil && originOf(u) == o }

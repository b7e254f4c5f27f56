package tokensource

import (
	"net/url"
	"slices"
	"strings"
)

// origin is a scheme, host and port that a token is sent to.
type origin struct{ scheme, host, port string }

// parseOrigin takes a URL, or a bare name, which means https. For anything else the result is not valid.
func parseOrigin(host string) origin {
	if !strings.Contains(host, "://") {
		host = "https://" + host
	}
	server, err := url.Parse(host)
	if err != nil {
		return origin{}
	}
	return originOf(server)
}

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

// origins are the only places that a transport sends its token to.
type origins []origin

func (o origins) matches(u *url.URL) bool { return u != nil && slices.Contains(o, originOf(u)) }

package tokensource

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// API describes a server other than Kubernetes, for [Credentials.TransportFor].
type API struct {
	// Hosts may each receive the token: the server, and any node that it redirects to. Each is a URL
	// such as "https://vault-0.vault:8200", of which the scheme, host and port are used, or a bare
	// name, which means https. There are no wildcards.
	Hosts []string

	// Refused reports whether a response says that the token is no longer valid, in place of the test
	// for status 401. It must be false for a valid token that lacks a permission, or each such request
	// causes a login. It may read up to 4 KiB of the body, and the caller still gets the whole body.
	// It is called concurrently, for each response to a request that carried the token.
	Refused func(*http.Response) bool
}

// TransportFor is [Credentials.Transport] for a server that has several addresses, or that refuses a
// token with something other than a 401.
func (c *Credentials) TransportFor(api API, next http.RoundTripper) (http.RoundTripper, error) {
	if len(api.Hosts) == 0 {
		return nil, errors.New("tokensource: API.Hosts is empty; set it to the server's URL, such as https://api.example.com")
	}
	allowed := make(origins, len(api.Hosts))
	for i, host := range api.Hosts {
		// The host is not quoted, as it may hold a password.
		allowed[i] = parseOrigin(host)
		if !allowed[i].valid() || strings.ContainsAny(allowed[i].host, "*,") {
			return nil, fmt.Errorf("tokensource: API.Hosts[%d] is not one address; set it to a URL such as https://api.example.com, with no wildcard", i)
		}
	}
	return c.newTransport(allowed, api.Refused, next), nil
}

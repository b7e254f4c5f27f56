package catchup

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// observer sends a request through next, and takes note of it.
type observer func(r *http.Request, next http.RoundTripper) (*http.Response, error)

type transport struct {
	observe observer
	next    http.RoundTripper
}

var _ utilnet.RoundTripperWrapper = (*transport)(nil)

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) { return t.observe(r, t.next) }
func (t *transport) WrappedRoundTripper() http.RoundTripper            { return t.next }

func wrapConfig(cfg *rest.Config, observe observer) *rest.Config {
	if cfg == nil {
		return nil
	}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &transport{observe, next} })
	return cfg
}

func wrapClient(client *http.Client, observe observer) *http.Client {
	if client == nil {
		return nil
	}
	wrapped, next := *client, client.Transport
	if next == nil {
		next = http.DefaultTransport
	}
	wrapped.Transport = &transport{observe, next}
	return &wrapped
}

type fromCacheKey struct{}

// fromCache marks a read whose result no reconciler sees except through a view.
func fromCache(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), fromCacheKey{}, true))
}

func isFromCache(r *http.Request) bool { return r.Context().Value(fromCacheKey{}) != nil }

// target is what the URL of a request names.
type target struct {
	Scope
	apiVersion, name, subresource string
	watch, dryRun                 bool
}

// parseTarget reads [PREFIX]/api/VERSION or [PREFIX]/apis/GROUP/VERSION, followed by
// [/namespaces/NAMESPACE]/RESOURCE[/NAME[/SUBRESOURCE]]. ok is false for any other URL.
func parseTarget(u *url.URL) (t target, ok bool) {
	parts := strings.Split(strings.Trim(u.Path, "/"), "/")
	root := slices.IndexFunc(parts, func(part string) bool { return part == "api" || part == "apis" })
	if root < 0 {
		return t, false
	}
	if parts = parts[root:]; parts[0] == "apis" && len(parts) > 1 {
		t.Resource.Group, parts = parts[1], parts[1:]
	}
	if len(parts) < 3 {
		return t, false
	}
	t.apiVersion, parts = parts[1], parts[2:]
	// A Namespace has subresources of its own.
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		t.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	t.Resource.Resource, t.name, t.subresource = parts[0], parts[1], parts[2]

	query := u.Query()
	t.watch, _ = strconv.ParseBool(query.Get("watch"))
	t.dryRun = query.Has("dryRun")
	return t, true
}

package tenuretest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Request is what a [Proxy] records of one request.
type Request struct {
	// Verb is as in RBAC: get, list, watch, create, update, patch, delete or deletecollection.
	Verb string
	// Path is the URL's path and, after a question mark, its unescaped query.
	Path string
	// Time is when the request reached the proxy.
	Time time.Time
	// Code is the status of the reply, or 0 while there is none. It is 410 too for a watch that
	// began with a 200 and then expired.
	Code int
}

// Match selects requests. The zero value selects all.
// Discovery requests match too, and the path of a create has no object name.
type Match struct {
	// Verbs, if any, must include [Request.Verb]. A word that is no such verb causes a panic.
	Verbs []string
	// Path must be a part of [Request.Path], such as "/leases" or "/widgets/a/status".
	Path string
	// Times, if positive, limits a fault to that many requests. Counting ignores it.
	Times int
}

var verbs = []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}

// check panics, because a Match that can select nothing would let a test pass without its fault.
func (m Match) check() {
	for _, verb := range m.Verbs {
		if !slices.Contains(verbs, verb) {
			panic(fmt.Sprintf("tenuretest: Match.Verbs has %q; use none for all, or some of %s", verb, strings.Join(verbs, ", ")))
		}
	}
}

func (m Match) matches(r *Request) bool {
	return (len(m.Verbs) == 0 || slices.Contains(m.Verbs, r.Verb)) && strings.Contains(r.Path, m.Path)
}

func describe(r *http.Request) *Request {
	path := r.URL.Path
	if query, err := url.QueryUnescape(r.URL.RawQuery); err == nil && query != "" {
		path += "?" + query
	}
	return &Request{Verb: verbOf(r), Path: path, Time: time.Now()}
}

func verbOf(r *http.Request) string {
	collection := isCollection(r.URL.Path)
	watch, _ := strconv.ParseBool(r.URL.Query().Get("watch"))
	switch {
	case r.Method == http.MethodGet && collection && watch:
		return "watch"
	case r.Method == http.MethodGet && collection:
		return "list"
	case r.Method == http.MethodDelete && collection:
		return "deletecollection"
	case r.Method == http.MethodPost:
		return "create"
	case r.Method == http.MethodPut:
		return "update"
	default:
		return strings.ToLower(r.Method)
	}
}

func isCollection(path string) bool {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	default:
		return false
	}
	return len(parts) == 1 || len(parts) == 3 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize"
}

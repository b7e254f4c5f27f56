package main

import (
	"errors"
	"net/http"
	"strings"
)

// fieldManager is the value of --field-manager.
type fieldManager string

// defaultFieldManager must not begin with "kubectl", because Flux removes what such a manager has written.
const defaultFieldManager fieldManager = "tenure-plugin"

func (f *fieldManager) String() string { return string(*f) }
func (f *fieldManager) Type() string   { return "name" }

func (f *fieldManager) Set(name string) error {
	const longest = 128 // as the server has it
	if name == "" || len(name) > longest || strings.ContainsFunc(name, unprintable) {
		return errors.New("use a name of 1 to 128 printable characters")
	}
	*f = fieldManager(name)
	return nil
}

// wrap names the manager in every write, also in those that package peering makes for a freeze.
func (f *fieldManager) wrap(next http.RoundTripper) http.RoundTripper {
	return managedWrites{next: next, manager: string(*f)}
}

type managedWrites struct {
	next    http.RoundTripper
	manager string
}

func (m managedWrites) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch {
		r = r.Clone(r.Context())
		query := r.URL.Query()
		query.Set("fieldManager", m.manager)
		r.URL.RawQuery = query.Encode()
	}
	return m.next.RoundTrip(r)
}

// Package offline is as much of a manager as a timer needs when it makes no API request.
// It lets tests run on synthetic time, and benchmarks hold more objects than a server would.
package offline

import (
	"context"
	"net/http"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Manager serves its fields. Its other methods panic, which proves that they are not called.
// To record Events, embed the result of [Recording].
type Manager struct {
	manager.Manager
	Scheme *runtime.Scheme
	Cache  cache.Cache
	Logger logr.Logger
	// Server answers the requests for a home and for checkpoints. If it is nil, the timer has no home.
	Server http.RoundTripper

	connect    sync.Once
	httpClient http.Client
}

// GetScheme returns m.Scheme.
func (m *Manager) GetScheme() *runtime.Scheme { return m.Scheme }

// GetCache returns m.Cache.
func (m *Manager) GetCache() cache.Cache { return m.Cache }

// GetLogger returns m.Logger.
func (m *Manager) GetLogger() logr.Logger { return m.Logger }

// GetHTTPClient returns a client that reaches only m.Server.
func (m *Manager) GetHTTPClient() *http.Client {
	m.connect.Do(func() { m.httpClient.Transport = transport{m} })
	return &m.httpClient
}

type transport struct{ manager *Manager }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if server := t.manager.Server; server != nil {
		return server.RoundTrip(r)
	}
	return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
}

// Add starts nothing.
func (*Manager) Add(manager.Runnable) error { return nil }

// Elected returns a channel that is closed.
func (*Manager) Elected() <-chan struct{} {
	elected := make(chan struct{})
	close(elected)
	return elected
}

// GetConfig returns a config with no rate limit.
func (*Manager) GetConfig() *rest.Config {
	return &rest.Config{Host: "http://offline.invalid", QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
}

// Cache has one informer, whatever the kind. Its other methods panic.
type Cache struct {
	cache.Cache
	Informer cache.Informer
}

// GetInformer returns c.Informer.
func (c *Cache) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return c.Informer, nil
}

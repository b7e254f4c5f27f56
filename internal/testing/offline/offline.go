// Package offline is as much of a manager as a timer needs when it makes no API request.
// It lets tests run on synthetic time, and benchmarks hold more objects than a server would.
package offline

import (
	"context"
	"net/http"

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

	httpClient http.Client
}

// GetScheme returns m.Scheme.
func (m *Manager) GetScheme() *runtime.Scheme { return m.Scheme }

// GetCache returns m.Cache.
func (m *Manager) GetCache() cache.Cache { return m.Cache }

// GetLogger returns m.Logger.
func (m *Manager) GetLogger() logr.Logger { return m.Logger }

// GetHTTPClient returns a client that only tells this manager from others.
func (m *Manager) GetHTTPClient() *http.Client { return &m.httpClient }

// GetConfig returns a config with no rate limit.
func (*Manager) GetConfig() *rest.Config { return &rest.Config{QPS: -1} }

// Cache has one informer, whatever the kind. Its other methods panic.
type Cache struct {
	cache.Cache
	Informer cache.Informer
}

// GetInformer returns c.Informer.
func (c *Cache) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return c.Informer, nil
}

package timerstest

import (
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// NewManager returns a manager whose client and cache use c, which is controller-runtime's fake client.
// Timers, daemons, sources and controllers run on it, for the kinds in c's scheme.
//
// It opens no port and no connection, so it works in a testing/synctest bubble. It holds no election,
// keeps no checkpoint and drops Events.
//
// The fake client gives objects no UID, generation or creation time, so set those that a test needs. Its watches
// panic when they are 100 events behind, as after a large DeleteAllOf.
func NewManager(c client.WithWatch) (manager.Manager, error) {
	if c == nil {
		return nil, errors.New("timerstest: the client is nil; pass one from fake.NewClientBuilder")
	}
	mapper := testrestmapper.TestOnlyStaticRESTMapper(c.Scheme())
	writer := interceptor.NewClient(c, interceptor.Funcs{Patch: patchObject, SubResourcePatch: patchSubresource})
	mgr, err := manager.New(&rest.Config{Host: "http://timerstest.invalid", Transport: newServer(c.Scheme()), QPS: -1}, manager.Options{
		Scheme:         c.Scheme(),
		Metrics:        metricsserver.Options{BindAddress: "0"},
		Controller:     config.Controller{SkipNameValidation: new(true)}, // each test sets the same controllers up
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil },
		NewClient:      func(*rest.Config, client.Options) (client.Client, error) { return writer, nil },
		Cache: cache.Options{
			NewInformer: func(_ toolscache.ListerWatcher, like runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
				return toolscache.NewSharedIndexInformer(&listWatcher{client: c, like: like.(client.Object)}, like, resync, indexers)
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return fakeManager{mgr}, nil
}

type fakeManager struct{ manager.Manager }

func (m fakeManager) GetAPIReader() client.Reader { return reader{m.GetClient()} }

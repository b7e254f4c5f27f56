package timerstest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// server answers, in memory, the requests that do not go through the manager's client. It says that every
// kind has a status subresource, accepts Events, and has nothing else.
type server struct{ http.Handler }

func newServer(scheme *runtime.Scheme) server {
	discover := func(w http.ResponseWriter, r *http.Request) {
		version := schema.GroupVersion{Group: r.PathValue("group"), Version: r.PathValue("version")}
		var list metav1.APIResourceList
		for kind := range scheme.KnownTypes(version) {
			plural, _ := meta.UnsafeGuessKindToResource(version.WithKind(kind))
			list.APIResources = append(list.APIResources, metav1.APIResource{Name: plural.Resource + "/status"})
		}
		_ = json.NewEncoder(w).Encode(list)
	}
	echo := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		_, _ = io.Copy(w, r.Body)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/{version}", discover)
	mux.HandleFunc("GET /apis/{group}/{version}", discover)
	mux.HandleFunc("POST /apis/events.k8s.io/v1/namespaces/{namespace}/events", echo)
	return server{mux}
}

func (s server) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	s.ServeHTTP(reply, r.Clone(r.Context()))
	return reply.Result(), nil
}

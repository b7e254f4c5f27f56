package memapi

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/channels"
)

// stream is the body of a watch. Server.mu guards it.
type stream struct {
	server  *Server
	request Request
	after   int
	ctx     context.Context
	timeout *time.Timer
	changed chan struct{}
	pending bytes.Buffer
	ended   bool
}

// OpenWatches counts the watches that are open within a namespace.
func (s *Server) OpenWatches() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.openInNamespaces
}

// EndWatches ends all watches cleanly, as a load balancer or a server that shuts down does.
func (s *Server) EndWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endWatchesLocked()
}

func (s *Server) endWatchesLocked() {
	for _, streams := range s.watches {
		for w := range streams {
			w.endLocked()
		}
	}
}

func (s *Server) watchLocked(request Request, r *http.Request) *stream {
	w := &stream{server: s, request: request, ctx: r.Context(), changed: make(chan struct{}, 1)}
	w.after, _ = strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	w.timeout = time.AfterFunc(time.Duration(seconds)*time.Second, func() { _ = w.Close() })
	if r.URL.Query().Get("resourceVersion") == "0" {
		for _, object := range s.listLocked(request).Items {
			write(w, "ADDED", object)
		}
		w.after = s.version
	}
	if w.after < s.startAt {
		write(w, "ERROR", statusOf(apierrors.NewResourceExpired("too old resource version")))
		w.endLocked()
		return w
	}

	first, _ := slices.BinarySearchFunc(s.history, w.after+1, func(e event, version int) int { return e.version - version })
	for _, e := range s.history[first:] {
		w.send(e)
	}
	where := scope{request.Resource, request.Namespace}
	if s.watches[where] == nil {
		s.watches[where] = map[*stream]struct{}{}
	}
	s.watches[where][w] = struct{}{}
	if where.namespace != "" {
		s.openInNamespaces++
	}
	return w
}

func (w *stream) send(e event) {
	if e.version > w.after && e.resource == w.request.Resource && w.request.matches(e.object) {
		write(w, e.kind, w.request.shape(e.object))
	}
}

func write[T any](w *stream, kind string, object T) {
	_ = json.NewEncoder(&w.pending).Encode(struct { // Neither the types nor the buffer can fail.
		Type   string `json:"type"`
		Object T      `json:"object"`
	}{kind, object})
	channels.Signal(w.changed)
}

func (w *stream) endLocked() {
	w.ended = true
	w.timeout.Stop()
	streams := w.server.watches[scope{w.request.Resource, w.request.Namespace}]
	if _, open := streams[w]; open && w.request.Namespace != "" {
		w.server.openInNamespaces--
	}
	delete(streams, w)
	channels.Signal(w.changed)
}

func (w *stream) Read(into []byte) (int, error) {
	for {
		w.server.mu.Lock()
		count, _ := w.pending.Read(into)
		ended := w.ended
		w.server.mu.Unlock()
		switch {
		case count > 0:
			return count, nil
		case ended:
			return 0, io.EOF
		}
		select {
		case <-w.changed:
		case <-w.ctx.Done():
			return 0, w.ctx.Err()
		}
	}
}

func (w *stream) Close() error {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	w.endLocked()
	return nil
}

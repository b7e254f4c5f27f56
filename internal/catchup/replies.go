package catchup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// unknowable is the version of a change whose reply has none. No view ever reaches it.
	unknowable version = math.MaxUint64
	// maxScopes bounds what namespaces that come and go can make the log grow to.
	maxScopes = 50_000
	// maxShardScopes is that for one shard's term, of which a replica may have a thousand.
	maxShardScopes = 2_000
)

// Replies keeps the newest version that the server has shown this process outside its cache, in
// the reply to a write or to a live read. It looks only at the resources that are cached.
type Replies struct {
	// limit is the most scopes that are kept, or 0 for maxScopes.
	limit int

	mu      sync.Mutex
	newest  map[Scope]version
	writing map[Scope]int
	// overflowed is true if newest was emptied to keep it small.
	overflowed bool
}

type repliesKey struct{ tracker *Tracker }

// WithReplies returns a context whose requests are noted apart from all others, so that a shard's marks
// do not depend on the writes of shards that stay.
func (t *Tracker) WithReplies(ctx context.Context) (context.Context, *Replies) {
	replies := &Replies{limit: maxShardScopes}
	return context.WithValue(ctx, repliesKey{t}, replies), replies
}

// ForgetReplies drops what was noted outside [Tracker.WithReplies]. Call it only while no term needs marks.
func (t *Tracker) ForgetReplies() {
	l := &t.replies
	l.mu.Lock()
	defer l.mu.Unlock()
	l.newest, l.overflowed = nil, false
}

// mergeInto raises the version of each scope in newest. It returns false if the versions are not known.
func (l *Replies) mergeInto(newest map[Scope]version) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for scope, v := range l.newest {
		newest[scope] = max(newest[scope], v)
	}
	for scope := range l.writing {
		newest[scope] = unknowable
	}
	return !l.overflowed
}

func (l *Replies) note(scope Scope, v version) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.newest) >= cmp.Or(l.limit, maxScopes) {
		l.newest, l.overflowed = nil, true
	}
	if l.newest == nil {
		l.newest = map[Scope]version{}
	}
	l.newest[scope] = max(l.newest[scope], v)
}

func (l *Replies) countWrite(scope Scope, delta int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writing == nil {
		l.writing = map[Scope]int{}
	}
	if l.writing[scope] += delta; l.writing[scope] == 0 {
		delete(l.writing, scope)
	}
}

func (t *Tracker) observeReply(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	target, ok := parseTarget(r.URL)
	read := r.Method == http.MethodGet || r.Method == http.MethodHead
	// Other subresources reply with another kind, or with a stream.
	showsObject := target.subresource == "" || target.subresource == "status" || target.subresource == "scale"
	if !ok || target.dryRun || read && (!showsObject || isFromCache(r)) {
		return next.RoundTrip(r)
	}
	l, ok := r.Context().Value(repliesKey{t}).(*Replies)
	if !ok {
		l = &t.replies
	}
	if !read {
		l.countWrite(target.Scope, 1)
		defer l.countWrite(target.Scope, -1)
	}
	response, err := next.RoundTrip(r)
	if _, cached := t.cached.Load(target.Resource); !cached {
		return response, err // an informer that starts later lists after this
	}

	switch {
	case err != nil, response.StatusCode >= http.StatusInternalServerError:
		if !read {
			l.note(target.Scope, unknowable) // it may have landed
		}
	case response.StatusCode == http.StatusNotFound && target.name != "",
		response.StatusCode == http.StatusConflict && r.Method == http.MethodPost:
		l.note(target.Scope, unknowable) // the caller now knows that an object is gone, or exists
	case response.StatusCode >= http.StatusMultipleChoices:
	case read && (target.name == "" || target.watch):
		l.note(target.Scope, unknowable) // a list also tells of deletions, and a watch of what is to come
	case r.Method == http.MethodDelete, !showsObject:
		l.note(target.Scope, unknowable)
	default:
		l.note(target.Scope, versionIn(response, read))
	}
	return response, err
}

func versionIn(response *http.Response, read bool) version {
	obj, err := decodeReply(response)
	v := parseVersion(obj.ResourceVersion)
	// Removing the last finalizer deletes the object, and the reply shows its old version.
	if err != nil || v == 0 || !read && obj.DeletionTimestamp != nil && len(obj.Finalizers) == 0 {
		return unknowable
	}
	return v
}

// replyMeta is the part of an object's metadata that the log needs.
type replyMeta struct {
	ResourceVersion   string       `json:"resourceVersion"`
	DeletionTimestamp *metav1.Time `json:"deletionTimestamp"`
	Finalizers        []string     `json:"finalizers"`
}

// decodeReply reads the body, and puts it back for the caller exactly as it came.
func decodeReply(response *http.Response) (replyMeta, error) {
	var body bytes.Buffer
	_, err := body.ReadFrom(response.Body)
	response.Body = &rereadBody{Closer: response.Body, data: bytes.NewReader(body.Bytes()), err: err}
	switch {
	case err != nil:
		return replyMeta{}, err
	case strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf):
		return decodeProtobuf(body.Bytes())
	default:
		var obj struct {
			Metadata replyMeta `json:"metadata"`
		}
		err = json.Unmarshal(body.Bytes(), &obj)
		return obj.Metadata, err
	}
}

// decodeProtobuf relies on every kind having its metadata in the same field.
func decodeProtobuf(data []byte) (replyMeta, error) {
	data, ok := bytes.CutPrefix(data, []byte("k8s\x00"))
	if !ok {
		return replyMeta{}, errors.New("the reply is not a Kubernetes protobuf message")
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(data); err != nil {
		return replyMeta{}, err
	}
	var obj metav1.PartialObjectMetadata
	err := obj.Unmarshal(envelope.Raw)
	return replyMeta{obj.ResourceVersion, obj.DeletionTimestamp, obj.Finalizers}, err
}

// rereadBody gives the bytes that were read from a body, and then the error that ended them.
type rereadBody struct {
	io.Closer
	data *bytes.Reader
	err  error
}

func (b *rereadBody) Read(buffer []byte) (int, error) {
	if b.data.Len() == 0 && b.err != nil {
		return 0, b.err
	}
	return b.data.Read(buffer)
}

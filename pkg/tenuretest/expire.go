package tenuretest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ExpireWatches makes the API server answer matching watches with a real 410.
//
// It ends the matching watches and holds new matching requests. Then it calls whileCut, if that is
// not nil, compacts etcd, and lets the requests through. A client that resumes from where it was
// gets the 410, which [Proxy.Answered] counts.
//
// A matching watch on one of [Options.Uncached] must be open; [Proxy.Open] tells when one is.
func (p *Proxy) ExpireWatches(ctx context.Context, m Match, whileCut func()) error {
	if !p.hasUncachedWatch(m) {
		return errors.New("tenuretest: no matching watch can expire; add its resource to Options.Uncached, and wait until Proxy.Open counts it")
	}
	defer p.inject(m, effect{action: expire}).Heal()
	if whileCut != nil {
		whileCut()
	}
	if err := p.cluster.compact(ctx); err != nil {
		return fmt.Errorf("tenuretest: compacting etcd: %w", err)
	}
	return nil
}

func (p *Proxy) hasUncachedWatch(m Match) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for e := range p.open {
		if e.request.Verb == "watch" && m.matches(e.request) && slices.Contains(p.cluster.uncached, watchedResource(e.request)) {
			return true
		}
	}
	return false
}

func watchedResource(watch *Request) schema.GroupResource {
	path, _, _ := strings.Cut(watch.Path, "?")
	parts := strings.Split(strings.Trim(path, "/"), "/")
	resource := schema.GroupResource{Resource: parts[len(parts)-1]}
	if parts[0] == "apis" {
		resource.Group = parts[1]
	}
	return resource
}

// compact drops all of etcd's history. A watch resumes at the revision after its last, so that
// one must go too, which takes two more.
func (c *Cluster) compact(ctx context.Context) error {
	var revision string
	for range 2 {
		var err error
		revision, err = c.callEtcd(ctx, "put", etcdRequest{Key: []byte("/tenuretest/revision")})
		if err != nil {
			return err
		}
	}
	_, err := c.callEtcd(ctx, "compaction", etcdRequest{Revision: revision, Physical: true})
	if err != nil && strings.Contains(err.Error(), "has been compacted") {
		return nil // a concurrent call went further
	}
	return err
}

type etcdRequest struct {
	Key      []byte `json:"key,omitempty"`
	Revision string `json:"revision,omitempty"`
	Physical bool   `json:"physical,omitempty"`
}

func (c *Cluster) callEtcd(ctx context.Context, method string, in etcdRequest) (revision string, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.etcdURL+"/v3/kv/"+method, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(response.Body)
	if err != nil {
		return "", err
	}
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", response.Status, body)
	}
	var out struct {
		Header struct {
			Revision string `json:"revision"`
		} `json:"header"`
	}
	err = json.Unmarshal(body, &out)
	return out.Header.Revision, err
}

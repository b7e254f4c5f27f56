package catchup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
)

// Only an informer's lister knows its URL and its selectors, and it asks for whole objects. So the barrier
// lists through it, and the cache's transport turns that one request into a request for metadata.

const (
	asMetadata     = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	acceptMetadata = runtime.ContentTypeProtobuf + asMetadata + "," + runtime.ContentTypeJSON + asMetadata + "," + runtime.ContentTypeJSON
)

// pageKey finds the **metav1.PartialObjectMetadataList for the reply in a request's context.
type pageKey struct{}

// listMetadata falls back on whole objects if the cache has a transport of its own.
func listMetadata(ctx context.Context, lister toolscache.ListerWithContext, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	var page *metav1.PartialObjectMetadataList
	whole, err := lister.ListWithContext(context.WithValue(ctx, pageKey{}, &page), opts)
	if page != nil {
		return page, nil
	}
	if err != nil {
		return nil, err
	}
	list, err := meta.ListAccessor(whole)
	if err != nil {
		return nil, err
	}
	page = &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: list.GetResourceVersion(), Continue: list.GetContinue()}}
	return page, meta.EachListItem(whole, func(item runtime.Object) error {
		obj, err := meta.Accessor(item)
		if err == nil {
			page.Items = append(page.Items, *meta.AsPartialObjectMetadata(obj))
		}
		return err
	})
}

type metadataTransport struct{ next http.RoundTripper }

func (t metadataTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t metadataTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	result, wanted := r.Context().Value(pageKey{}).(**metav1.PartialObjectMetadataList)
	if !wanted {
		return t.next.RoundTrip(r)
	}
	r = r.Clone(context.WithValue(r.Context(), pageKey{}, nil)) // a credential's own requests are not lists
	r.Header.Set("Accept", acceptMetadata)
	r.Header.Set("Accept-Encoding", "identity") // compressing takes the server a fifth of the time, and the list is cut short anyway
	response, err := t.next.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	defer response.Body.Close() //nolint:errcheck // it has been read
	var body bytes.Buffer
	if _, err := body.ReadFrom(response.Body); err != nil {
		return nil, err
	}
	page := &metav1.PartialObjectMetadataList{}
	if strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		err = runtime.DecodeInto(metascheme.Codecs.UniversalDeserializer(), body.Bytes(), page)
	} else {
		err = json.Unmarshal(body.Bytes(), page)
	}
	if err != nil {
		return nil, err
	}
	*result = page
	emptied := *response
	emptied.Body = http.NoBody
	return &emptied, nil
}

func configForMetadata(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return metadataTransport{next} })
	return cfg
}

func clientForMetadata(client *http.Client) *http.Client {
	if client == nil {
		return nil
	}
	wrapped := *client
	wrapped.Transport = metadataTransport{cmp.Or(client.Transport, http.DefaultTransport)}
	return &wrapped
}

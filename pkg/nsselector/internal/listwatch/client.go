package listwatch

import (
	"context"
	"io"
	"reflect"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// Client is a client.Client whose requests a [Group] can bound. It also gives ListWatchers their replies
// undecoded. client-go reads a whole page before it decodes any of it, and fails a page or a watch for one bad object.
type Client struct {
	client.Client
	raw     rest.Interface
	reviews authorizationclient.SelfSubjectAccessReviewInterface
	// mayUseProtobuf is false if the adopter's config asks for another format.
	mayUseProtobuf bool
}

// NewClient needs opts.HTTPClient.
func NewClient(cfg *rest.Config, opts client.Options) (*Client, error) {
	opts.HTTPClient = Wrap(opts.HTTPClient)
	decoding, err := client.New(cfg, opts)
	if err != nil {
		return nil, err
	}
	authorization, err := authorizationclient.NewForConfigAndClient(cfg, opts.HTTPClient)
	if err != nil {
		return nil, err
	}
	return &Client{
		Client: decoding, reviews: authorization.SelfSubjectAccessReviews(),
		raw:            authorization.RESTClient(), // Any will do, since each request has its whole path.
		mayUseProtobuf: cfg.ContentType == "" || cfg.ContentType == runtime.ContentTypeProtobuf,
	}, nil
}

func (c *Client) mappingOf(example client.Object) (*meta.RESTMapping, error) {
	gvk, err := apiutil.GVKForObject(example, c.Scheme())
	if err != nil {
		return nil, err
	}
	return c.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
}

// open sends a list or a watch. The caller must close the reply.
func (c *Client) open(ctx context.Context, example client.Object, namespace string, opts metav1.ListOptions) (io.ReadCloser, *decoder, error) {
	mapping, err := c.mappingOf(example)
	if err != nil {
		return nil, nil, err
	}
	root := "/apis"
	if mapping.Resource.Group == "" {
		root = "/api"
	}
	body, err := c.raw.Get().
		AbsPath(root, mapping.Resource.Group, mapping.Resource.Version).
		NamespaceIfScoped(namespace, namespace != "").
		Resource(mapping.Resource.Resource).
		SpecificallyVersionedParams(&opts, clientgoscheme.ParameterCodec, corev1.SchemeGroupVersion).
		SetHeader("Accept", c.formatsFor(example, opts.Watch)).
		Stream(ctx)
	return body, &decoder{example: example, gvk: mapping.GroupVersionKind}, err
}

// formatsFor returns an Accept header. It ends with plain JSON, which every server has.
func (c *Client) formatsFor(example client.Object, isWatch bool) string {
	formats := []string{runtime.ContentTypeJSON}
	if _, isPartial := example.(*metav1.PartialObjectMetadata); isPartial {
		as := ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
		if isWatch {
			as = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
		}
		formats = []string{runtime.ContentTypeProtobuf + as, runtime.ContentTypeJSON + as, runtime.ContentTypeJSON}
	} else if c.mayUseProtobuf && strings.HasPrefix(reflect.TypeOf(example).Elem().PkgPath(), "k8s.io/api/") {
		formats = []string{runtime.ContentTypeProtobuf, runtime.ContentTypeJSON}
	}
	return strings.Join(formats, ",")
}

// MayWatchCluster asks the authorizer whether the kind may be listed and watched in all namespaces. Unlike
// a refused request, that raises no alarm in an audit log.
func (c *Client) MayWatchCluster(ctx context.Context, example client.Object) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	mapping, err := c.mappingOf(example)
	if err != nil {
		return false, err
	}
	for _, verb := range []string{"watch", "list"} {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: verb, Group: mapping.Resource.Group, Version: mapping.Resource.Version, Resource: mapping.Resource.Resource,
		}
		review, err = c.reviews.Create(ctx, review, metav1.CreateOptions{})
		if err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}

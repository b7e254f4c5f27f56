package await

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure-operator/tenure/internal/kinds"
)

// query says which objects a wait is about, and how they are represented.
type query struct {
	gvk            schema.GroupVersionKind
	prototype      client.Object // only its Go type, apiVersion and kind are used
	namespace      string
	name           string // empty for a set
	labels, fields string
	notBefore      string // the caller's resource version
	clusterScoped  bool   // set once the kind is resolved
}

var errNilWaiter = errors.New("await: the Waiter is nil or zero; get one from New or NewForConfig")

func (w *Waiter) queryFor(obj client.Object) (*query, error) {
	switch {
	case w == nil || w.lifetime == nil:
		return nil, errNilWaiter
	case kinds.IsNil(obj):
		return nil, errors.New("await: the object is nil; pass one that has its name set")
	case obj.GetName() == "":
		return nil, errors.New("await: the object has no name; set metadata.name, or use UntilAll or AllDeleted for a set")
	}
	gvk, err := w.kindOf(obj)
	if err != nil {
		return nil, err
	}
	q := &query{
		gvk: gvk, prototype: obj, namespace: obj.GetNamespace(), name: obj.GetName(),
		fields:    fields.OneTermEqualSelector(metav1.ObjectNameField, obj.GetName()).String(),
		notBefore: obj.GetResourceVersion(),
	}
	return q, q.validate()
}

func (w *Waiter) queryForList(list client.ObjectList, opts []client.ListOption) (*query, error) {
	switch {
	case w == nil || w.lifetime == nil:
		return nil, errNilWaiter
	case kinds.IsNil(list):
		return nil, errors.New("await: the list is nil; pass an empty one of the kind to wait for")
	}
	gvk, err := w.kindOf(list)
	if err != nil {
		return nil, err
	}
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	q := &query{gvk: gvk, notBefore: list.GetResourceVersion()}
	q.prototype, err = emptyItem(list, gvk)
	if err != nil {
		return nil, err
	}
	if err := q.applyListOptions(new(client.ListOptions).ApplyOptions(opts)); err != nil {
		return nil, err
	}
	return q, q.validate()
}

func (w *Waiter) kindOf(obj runtime.Object) (schema.GroupVersionKind, error) {
	gvk, err := apiutil.GVKForObject(obj, w.scheme)
	if err != nil {
		return gvk, fmt.Errorf("await: the kind of %T is unknown; add the type to the scheme, "+
			"or set apiVersion and kind if it is unstructured or metadata-only: %w", obj, err)
	}
	return gvk, nil
}

func emptyItem(list client.ObjectList, gvk schema.GroupVersionKind) (client.Object, error) {
	items, err := meta.GetItemsPtr(list)
	if err != nil {
		return nil, fmt.Errorf("await: %T is not a list of objects: %w", list, err)
	}
	item, ok := reflect.TypeAssert[client.Object](reflect.New(reflect.TypeOf(items).Elem().Elem()))
	if !ok {
		return nil, fmt.Errorf("await: the items of %T are not objects; use a typed, unstructured or metadata-only list", list)
	}
	switch item.(type) {
	case runtime.Unstructured, *metav1.PartialObjectMetadata:
		item.GetObjectKind().SetGroupVersionKind(gvk)
	}
	return item, nil
}

func (q *query) applyListOptions(opts *client.ListOptions) error {
	q.namespace = opts.Namespace
	if opts.Limit != 0 || opts.Continue != "" {
		return errors.New("await: the list options have Limit or Continue; remove them, since a wait covers every match")
	}
	if opts.Raw != nil {
		q.labels, q.fields = opts.Raw.LabelSelector, opts.Raw.FieldSelector
	}
	// A selector that matches nothing is written as "", which the server takes for everything.
	if selector := opts.LabelSelector; selector != nil {
		requirements, selectable := selector.Requirements()
		if !selectable {
			return errors.New("await: the label selector can match nothing; pass one that can")
		}
		// client.MatchingLabels checks nothing, so a comma in a value would start another term.
		for _, r := range requirements {
			if _, err := labels.NewRequirement(r.Key(), r.Operator(), r.ValuesUnsorted()); err != nil {
				return fmt.Errorf("await: the label selector is invalid: %w", err)
			}
		}
		q.labels = selector.String()
	}
	if selector := opts.FieldSelector; selector != nil {
		q.fields = selector.String()
		if q.fields == "" && !selector.Empty() {
			return errors.New("await: the field selector can match nothing; pass one that can")
		}
	}
	return nil
}

// validate rejects names that would change the path of a request.
func (q *query) validate() error {
	for _, part := range [][2]string{
		{"name", q.name}, {"namespace", q.namespace}, {"API group", q.gvk.Group}, {"API version", q.gvk.Version}, {"kind", q.gvk.Kind},
	} {
		problems := rest.IsValidPathSegmentName(part[1])
		if !utf8.ValidString(part[1]) {
			problems = append(problems, "must be UTF-8")
		}
		if len(problems) > 0 {
			return fmt.Errorf("await: the %s %q is invalid: it %s", part[0], part[1], strings.Join(problems, " and "))
		}
	}
	return nil
}

func (q *query) selectors() url.Values {
	values := url.Values{}
	if q.labels != "" {
		values.Set("labelSelector", q.labels)
	}
	if q.fields != "" {
		values.Set("fieldSelector", q.fields)
	}
	return values
}

// accept returns the media types to ask for. suffix is "List" for a list.
func (q *query) accept(suffix string) string {
	if _, ok := q.prototype.(*metav1.PartialObjectMetadata); ok {
		return "application/json;as=PartialObjectMetadata" + suffix + ";g=meta.k8s.io;v=v1,application/json"
	}
	return "application/json"
}

func (q *query) decode(data []byte) (client.Object, error) {
	obj := kinds.Empty(q.prototype)
	var err error
	if generic, ok := obj.(runtime.Unstructured); ok {
		// The unstructured decoder requires a kind, which the items of built-in lists lack.
		var content map[string]any
		err = utiljson.Unmarshal(data, &content)
		generic.SetUnstructuredContent(content)
	} else {
		err = utiljson.Unmarshal(data, obj)
	}
	if err != nil {
		return nil, fmt.Errorf("decoding into %T: %w", obj, err)
	}
	obj.GetObjectKind().SetGroupVersionKind(q.prototype.GetObjectKind().GroupVersionKind())
	return obj, nil
}

// effectiveNamespace ignores the namespace of a cluster-scoped kind, as a client does.
func (q *query) effectiveNamespace() string {
	if q.clusterScoped {
		return ""
	}
	return q.namespace
}

func (q *query) String() string {
	namespace := q.effectiveNamespace()
	if q.name != "" {
		return fmt.Sprintf("%s %q", q.gvk.Kind, strings.TrimPrefix(namespace+"/"+q.name, "/"))
	}
	text := "every " + q.gvk.Kind
	if namespace != "" {
		text += fmt.Sprintf(" in %q", namespace)
	}
	if selectors := strings.Trim(q.labels+","+q.fields, ","); selectors != "" {
		text += fmt.Sprintf(" with %q", selectors)
	}
	return text
}

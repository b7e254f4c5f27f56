package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/tenure-operator/tenure/internal/controls"
)

// This file finds and annotates the objects of explain, pause, unpause and run. It does not use
// cli-runtime's resource.Builder, which takes no context and whose errors do not tell which exit code applies.

const (
	targetUsage = "(TYPE/NAME... | TYPE -l SELECTOR) [--timer NAME]"
	// objectsAtOnce is how many objects are written at a time.
	objectsAtOnce = 8
)

type objectMeta = metav1.PartialObjectMetadata

// target is what the command line says of the objects and their timers.
type target struct {
	resource      string
	names         []string
	selector      string
	allNamespaces bool
	// timers is empty for all.
	timers []string
	// operatorNamespace is empty for any.
	operatorNamespace string
	force, readOnly   bool
}

func (t *target) bindFlags(command *cobra.Command) {
	command.Flags().StringVarP(&t.selector, "selector", "l", "", "Choose the objects of TYPE by their labels")
	command.Flags().BoolVarP(&t.allNamespaces, "all-namespaces", "A", false, "With -l, choose objects in every namespace")
	t.bindTimerFlags(command)
}

func (t *target) bindForce(command *cobra.Command) {
	command.Flags().BoolVar(&t.force, "force", false, "Write the annotation although no timer is known that would obey it")
}

func (t *target) bindTimerFlags(command *cobra.Command) {
	command.Flags().StringVar(&t.operatorNamespace, "operator-namespace", "", "Look for the timers' Leases only here, and not in every namespace")
	command.Flags().StringSliceVar(&t.timers, "timer", nil, "Only this timer, or these with commas; the default is all of them")
}

// parse takes TYPE/NAME..., TYPE NAME... or, with a selector, TYPE.
func (t *target) parse(command *cobra.Command, args []string) error {
	for _, arg := range args {
		resource, name, slashed := strings.Cut(arg, "/")
		switch {
		case !slashed && t.resource == "":
			t.resource = arg
		case !slashed:
			t.names = append(t.names, arg)
		case t.resource != "" && t.resource != resource:
			return fmt.Errorf("give objects of one type, and not of both %q and %q", t.resource, resource)
		default:
			t.resource, t.names = resource, append(t.names, name)
		}
	}
	t.names, t.timers = slices.Compact(slices.Sorted(slices.Values(t.names))), slices.Compact(slices.Sorted(slices.Values(t.timers)))

	selector, err := labels.Parse(t.selector)
	switch {
	case err != nil:
		return fmt.Errorf("%q is not a label selector: %w", t.selector, err)
	case t.resource == "", selector.Empty() == (len(t.names) == 0):
		return errors.New("give either TYPE/NAME, such as rotation/example, or TYPE and -l, such as rotations -l team=a")
	case t.allNamespaces && len(t.names) > 0:
		return errors.New("use --all-namespaces with -l, and -n with a name")
	case slices.ContainsFunc(t.names, func(name string) bool { return name == "" || len(content.IsPathSegmentName(name)) > 0 }):
		return errors.New("give each object as TYPE/NAME, and use -n for its namespace")
	case t.operatorNamespace != "" && len(validation.IsDNS1123Label(t.operatorNamespace)) > 0:
		return errors.New("set --operator-namespace to the name of one namespace")
	case command.Flags().Changed("timer") && len(t.timers) == 0: // as from an unset variable, which must not mean all
		return errors.New("set --timer to a name, or leave it out for all timers")
	}
	for _, timer := range t.timers {
		if err := controls.CheckName(timer); err != nil {
			return fmt.Errorf("--timer: %w", err)
		}
	}
	return nil
}

// objectSet is a target on a server.
type objectSet struct {
	*target
	cfg     *rest.Config
	client  metadata.Getter
	mapping *meta.RESTMapping
	// namespace is empty for all, and for a kind that has none.
	namespace string
	// ownNamespace is that of -n or the kubeconfig.
	ownNamespace string
}

// findObjects returns at least one object, or an error.
func (p *plugin) findObjects(ctx context.Context, t *target) (*objectSet, []*objectMeta, error) {
	cfg, namespace, err := p.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	mapping, err := mappingOf(cfg, t.resource)
	if meta.IsNoMatchError(err) {
		return nil, nil, failure{fmt.Errorf("the server has no type %q", t.resource), exitNotFound, "Find its name with `kubectl api-resources`."}
	} else if err != nil {
		return nil, nil, explain(err, "to read the server's list of types")
	}
	client, err := metadata.NewForConfig(cfg)
	if err != nil {
		return nil, nil, err
	}
	set := &objectSet{target: t, cfg: cfg, ownNamespace: namespace, client: client.Resource(mapping.Resource), mapping: mapping}
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace && !t.allNamespaces {
		set.namespace = namespace
	}

	objects, err := set.read(ctx)
	if err == nil && len(objects) == 0 {
		return nil, nil, failure{fmt.Errorf("no %s match %q%s", mapping.Resource.Resource, t.selector, set.where()), exitNotFound, "Check -l and -n."}
	}
	return set, objects, set.explain(err)
}

// mappingOf resolves a type as kubectl does: by its plural, singular or short name, with or without a group.
func mappingOf(cfg *rest.Config, resource string) (*meta.RESTMapping, error) {
	client, err := discovery.NewDiscoveryClientForConfig(cfg)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(client)
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(cached), cached, nil)
	versioned, unversioned := schema.ParseResourceArg(resource)
	kind, err := mapper.KindFor(unversioned.WithVersion(""))
	if meta.IsNoMatchError(err) && versioned != nil {
		kind, err = mapper.KindFor(*versioned)
	}
	if err != nil {
		return nil, err
	}
	return mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

// read returns the objects that were named, or else those that the selector matches.
func (s *objectSet) read(ctx context.Context) (objects []*objectMeta, err error) {
	if len(s.names) == 0 {
		return s.list(ctx)
	}
	for _, name := range s.names {
		obj, err := s.client.Namespace(s.namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		objects = append(objects, obj)
	}
	return objects, nil
}

// list returns the objects that the selector matches, and none if they were named.
func (s *objectSet) list(ctx context.Context) (objects []*objectMeta, err error) {
	if len(s.names) > 0 {
		return nil, nil
	}
	list, err := s.client.Namespace(s.namespace).List(ctx, metav1.ListOptions{LabelSelector: s.selector})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects, nil
}

func (s *objectSet) reread(ctx context.Context, obj *objectMeta) (*objectMeta, error) {
	return s.client.Namespace(obj.Namespace).Get(ctx, obj.Name, metav1.GetOptions{})
}

// annotate sets annotations, and removes those whose value is empty. If ifUnchanged, a newer object gives a conflict.
func (s *objectSet) annotate(ctx context.Context, obj *objectMeta, values map[string]string, ifUnchanged bool) (*objectMeta, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Annotations = map[string]*string{}
	for key, value := range values {
		patch.Metadata.Annotations[key] = nil
		if value != "" {
			patch.Metadata.Annotations[key] = &value
		}
	}
	if ifUnchanged {
		patch.Metadata.ResourceVersion = obj.ResourceVersion
	}
	return s.patch(ctx, obj, types.MergePatchType, patch)
}

// shareAnnotations becomes an owner of annotations that the object has already. Only an apply does that.
func (s *objectSet) shareAnnotations(ctx context.Context, obj *objectMeta, values map[string]string) error {
	applied := objectMeta{ObjectMeta: metav1.ObjectMeta{Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion, Annotations: values}}
	applied.SetGroupVersionKind(s.mapping.GroupVersionKind)
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	_, err := s.patch(ctx, obj, types.ApplyPatchType, applied)
	return err
}

func (s *objectSet) patch(ctx context.Context, obj *objectMeta, patchType types.PatchType, patch any) (*objectMeta, error) {
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return s.client.Namespace(obj.Namespace).Patch(ctx, obj.Name, patchType, data, metav1.PatchOptions{})
}

// kind is as a timer's Lease has it.
func (s *objectSet) kind() string { return s.mapping.GroupVersionKind.GroupKind().String() }

// changeEach returns the results for the objects that were changed, and the first error. One object's failure
// does not keep the others from being changed, and one that was chosen by its labels may be gone.
func changeEach[R any](s *objectSet, objects []*objectMeta, change func(*objectMeta) (R, error)) ([]R, error) {
	results, errs := make([]R, len(objects)), make([]error, len(objects))
	var group errgroup.Group
	group.SetLimit(objectsAtOnce)
	for i, obj := range objects {
		group.Go(func() error {
			results[i], errs[i] = change(obj)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs

	changed := []R{}
	var first error
	for i, err := range errs {
		if err == nil {
			changed = append(changed, results[i])
		} else if !apierrors.IsNotFound(err) || len(s.names) > 0 {
			first = cmp.Or(first, err)
		}
	}
	return changed, s.explain(first)
}

func (s *objectSet) where() string {
	if s.namespace == "" {
		return ""
	}
	return " in namespace " + s.namespace
}

func (s *objectSet) explain(err error) error {
	_, explained := errors.AsType[failure](err)
	switch {
	case explained:
		return err
	case apierrors.IsNotFound(err):
		return failure{fmt.Errorf("%w%s", err, s.where()), exitNotFound, "Check its name and -n."}
	case s.readOnly:
		return explain(err, "get on "+s.mapping.Resource.GroupResource().String()+s.where())
	case len(s.names) == 0:
		return explain(err, "get, list and patch on "+s.mapping.Resource.GroupResource().String()+s.where())
	default:
		return explain(err, "get and patch on "+s.mapping.Resource.GroupResource().String()+s.where())
	}
}

// objectName names an object in a report.
type objectName struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// short is for people.
	short string
}

func (s *objectSet) nameOf(obj *objectMeta) objectName {
	kind := s.mapping.GroupVersionKind.Kind
	name := objectName{Kind: kind, Namespace: obj.Namespace, Name: obj.Name, short: strings.ToLower(kind) + "/" + obj.Name}
	if obj.Namespace != s.namespace {
		name.short += " -n " + obj.Namespace
	}
	return name
}

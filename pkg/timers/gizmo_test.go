package timers_test

import (
	"context"
	"encoding/json"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// gizmo is a kind with a strict schema, and a Go type that does not quite match it.
type gizmo struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            gizmoStatus `json:"status"`
}

type gizmoStatus struct {
	Count int64 `json:"count,omitempty"`
	// The schema requires Phase, does not require Ready, and lacks Pruned.
	Phase      string             `json:"phase"`
	Ready      bool               `json:"ready"`
	Pruned     string             `json:"pruned,omitempty"`
	Ports      []gizmoPort        `json:"ports,omitempty"`
	Hosts      []string           `json:"hosts,omitempty"`
	Checks     []gizmoCheck       `json:"checks,omitempty"`
	Current    *gizmoCheck        `json:"current,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// gizmoCheck has a Kind with a default, and an Ended that is required but may be null.
type gizmoCheck struct {
	Name  string      `json:"name"`
	Kind  string      `json:"kind,omitempty"`
	Ended metav1.Time `json:"ended"`
}

type gizmoPort struct {
	Port     int64       `json:"port"`
	Protocol string      `json:"protocol,omitempty"`
	Ours     string      `json:"ours,omitempty"`
	Theirs   string      `json:"theirs,omitempty"`
	Probed   metav1.Time `json:"probed"`
}

type gizmoList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []gizmo `json:"items"`
}

func (g *gizmo) DeepCopyObject() runtime.Object     { return copyByJSON(g) }
func (g *gizmoList) DeepCopyObject() runtime.Object { return copyByJSON(g) }

func copyByJSON[V any](value *V) *V {
	result := new(V)
	return must(result, json.Unmarshal(must(json.Marshal(value)), result))
}

const gizmoSchema = `
type: object
properties:
  status:
    type: object
    required: [phase]
    properties:
      count: {type: integer}
      phase: {type: string}
      ready: {type: boolean}
      hosts: {type: array, items: {type: string}}
      current: &check
        type: object
        required: [name, ended]
        properties:
          name: {type: string}
          kind: {type: string, default: Probe}
          ended: {type: string, nullable: true}
      checks: {type: array, items: *check}
      ports:
        type: array
        x-kubernetes-list-type: map
        x-kubernetes-list-map-keys: [port, protocol]
        items:
          type: object
          required: [port]
          properties:
            port: {type: integer}
            protocol: {type: string, default: TCP}
            ours: {type: string}
            theirs: {type: string}
            probed: {type: string}
      conditions:
        type: array
        x-kubernetes-list-type: map
        x-kubernetes-list-map-keys: [type]
        items:
          type: object
          required: [type]
          x-kubernetes-preserve-unknown-fields: true
          properties:
            type: {type: string}
`

// mayWriteAnyKind has the documented verbs for every kind of the test group.
var mayWriteAnyKind = rbacv1.PolicyRule{APIGroups: []string{testapi.GroupVersion.Group}, Resources: []string{"*"}, Verbs: []string{"list", "watch", "patch"}}

func init() {
	scheme.AddKnownTypeWithName(testapi.GroupVersion.WithKind("Gizmo"), &gizmo{})
	scheme.AddKnownTypeWithName(testapi.GroupVersion.WithKind("GizmoList"), &gizmoList{})
}

// suiteCRDs adds Gizmos to the shared kinds, and Levers, whose status subresource comes and goes.
func suiteCRDs() []*apiextensionsv1.CustomResourceDefinition {
	likeWidgets := func(kind string) *apiextensionsv1.CustomResourceDefinition {
		crd := testapi.CRDs()[0]
		crd.Spec.Names = apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: strings.ToLower(kind) + "s"}
		crd.Name = crd.Spec.Names.Plural + "." + crd.Spec.Group
		return crd
	}
	gizmos, strict := likeWidgets("Gizmo"), &apiextensionsv1.JSONSchemaProps{}
	gizmos.Spec.Versions[0].Schema.OpenAPIV3Schema = must(strict, yaml.UnmarshalStrict([]byte(gizmoSchema), strict))
	return append(testapi.CRDs(), gizmos, likeWidgets("Lever"))
}

// createGizmo makes a Gizmo with this status, if that is not empty.
func (s *site) createGizmo(name, status string) *gizmo {
	GinkgoHelper()
	obj := &gizmo{ObjectMeta: s.meta(name)}
	obj.Labels = map[string]string{"any": "field"} // the server tracks no managed fields for an object that was created empty
	Expect(cluster.Client().Create(context.Background(), obj)).To(Succeed())
	if status != "" {
		patchStatus(obj, status)
	}
	return obj
}

// patchStatus merges YAML into a status as another writer would.
func patchStatus(obj client.Object, status string) {
	GinkgoHelper()
	patch := client.RawPatch(types.MergePatchType, must(yaml.YAMLToJSON([]byte("status: "+status))))
	Expect(cluster.Client().Status().Patch(context.Background(), obj.DeepCopyObject().(client.Object), patch)).To(Succeed())
}

// startDaily runs a timer that writes the status, once for each object and then on RunNow.
func startDaily[T client.Object](s *site, kind T, fn func(T)) *timers.Timer[T] {
	GinkgoHelper()
	timer := must(timers.New(s.mgr, kind, func(_ context.Context, obj T) error { fn(obj); return nil },
		timers.Options[T]{Name: s.name, Schedule: timers.Every(day), PatchStatus: true, DisableEvents: true}))
	s.start(timer)
	return timer
}

package testapi

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// The API group and resources of the test kinds.
var (
	GroupVersion = schema.GroupVersion{Group: "test.tenure.dev", Version: "v1"}
	Widgets      = GroupVersion.WithResource("widgets").GroupResource()
	Gadgets      = GroupVersion.WithResource("gadgets").GroupResource()
)

// Scheme returns a new scheme with the built-in kinds, CRDs and the test kinds.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(apiextensionsv1.AddToScheme(scheme))
	scheme.AddKnownTypes(GroupVersion, &Widget{}, &WidgetList{}, &Gadget{}, &GadgetList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return scheme
}

// CRDs returns the definitions of the test kinds. Their spec and status keep unknown fields.
func CRDs() []*apiextensionsv1.CustomResourceDefinition {
	withStatus := &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
	return []*apiextensionsv1.CustomResourceDefinition{crd("Widget", Widgets, withStatus), crd("Gadget", Gadgets, nil)}
}

func crd(kind string, resource schema.GroupResource, subresources *apiextensionsv1.CustomResourceSubresources) *apiextensionsv1.CustomResourceDefinition {
	type fields = map[string]apiextensionsv1.JSONSchemaProps
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: resource.String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: resource.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: resource.Resource},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: GroupVersion.Version, Served: true, Storage: true, Subresources: subresources,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type: "object",
					Properties: fields{
						"spec": {Type: "object", XPreserveUnknownFields: new(true)},
						"status": {Type: "object", XPreserveUnknownFields: new(true), Properties: fields{
							"count": {Type: "integer", Minimum: new(0.0)},
						}},
					},
				}},
			}},
		},
	}
}

package pairs

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	webhook "sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
)

type (
	hubVersion   struct{ testapi.Widget }
	spokeVersion struct{ testapi.Widget }
)

func (*hubVersion) Hub()                               {}
func (*spokeVersion) ConvertTo(conversion.Hub) error   { return nil }
func (*spokeVersion) ConvertFrom(conversion.Hub) error { return nil }

// test/kubebuilder runs such an operator behind a Service that reaches only ready replicas.
var _ = DescribeTable("Both readiness checks, before the cache has synced",
	func(versions map[string]runtime.Object, hasConverter, ready bool) {
		scheme, kind := testapi.Scheme(), schema.GroupKind{Group: "example.com", Kind: "Thing"}
		for version, obj := range versions {
			scheme.AddKnownTypeWithName(kind.WithVersion(version), obj)
		}
		namespaces := must(nsselector.New(nsselector.Options{Patterns: []string{"default"}}))
		mgr := must(peering.NewManager(user.Config(), ctrl.Options{
			Scheme: scheme, NewCache: namespaces.NewCache, Metrics: metrics.Options{BindAddress: "0"},
		}, peering.Options{}))
		peerReady, namespacesReady := mgr.Peer().ReadinessCheck(), namespaces.ReadinessCheck()
		Expect(namespaces.SetupWithManager(mgr)).To(Succeed())
		if hasConverter {
			Expect(mgr.GetConverterRegistry().RegisterConverter(kind, struct{ webhook.Converter }{})).To(Succeed())
		}
		Expect(peerReady(nil) == nil).To(Equal(ready))
		Expect(namespacesReady(nil) == nil).To(Equal(ready))
	},
	Entry("pass with a hub and a spoke", map[string]runtime.Object{"v1": &hubVersion{}, "v2": &spokeVersion{}}, false, true),
	Entry("pass with a registered converter", map[string]runtime.Object{"v1": &hubVersion{}}, true, true),
	Entry("fail with a hub alone, as another project's kind often is", map[string]runtime.Object{"v1": &hubVersion{}}, false, false),
	Entry("fail with neither", nil, false, false),
)

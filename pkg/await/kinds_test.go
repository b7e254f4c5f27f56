package await_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func TestDiscoveryThatChanges(t *testing.T) {
	doneList := always(200, widgetList(99, widgetJSON(99, "done")))

	inBubble(t, "a kind that discovery lists a moment late is found", func(g Gomega, s *scripted) {
		s.discover, s.list = during(500*time.Millisecond, always(404, ""), s.discover), doneList
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically("<", time.Second))
		g.Expect(s.reconnects()).To(BeEmpty())
	})

	inBubble(t, "many waits for an unknown kind share their requests to a slow server", func(g Gomega, s *scripted) {
		s.discover = delayed(time.Second, always(404, ""))
		waiter := s.waiter()
		var results []<-chan error
		for range 200 {
			results = append(results, background(func() error { return await.Deleted(context.Background(), waiter, someWidget()) }))
		}
		for _, result := range results {
			g.Expect(<-result).To(MatchError(meta.IsNoMatchError, "IsNoMatchError"))
		}
		g.Expect(len(s.sent("discover"))).To(BeNumerically("<=", 4))
	})

	inBubble(t, "a kind that comes back under another resource is followed", func(g Gomega, s *scripted) {
		s.discover = inTurn(s.discover, always(200, `{"resources":[{"name":"widgets2","kind":"Widget"}]}`))
		s.list = func(req *http.Request) reply {
			if strings.HasSuffix(req.URL.Path, "/v1/widgets2") {
				return doneList(req)
			}
			return always(404, "")(req)
		}
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).Error().To(Succeed())
	})
}

var _ = Describe("A wait on a kind that comes and goes", func() {
	var f *fixture
	BeforeEach(func(ctx SpecContext) {
		f = newFixture(ctx)
		f.grant(ctx, testkit.Rule(schema.GroupResource{Group: "*", Resource: "widgets"}, "list", "watch"))
		crds := testkit.Rule(apiextensionsv1.Resource("customresourcedefinitions"), "list", "watch")
		Expect(f.user.Grant(ctx, tenuretest.Grant{Rules: []rbacv1.PolicyRule{crds}})).To(Succeed())
	})
	// newKind returns a CRD in a new group, and an object of its kind. Neither is stored.
	newKind := func(prefix string) (*apiextensionsv1.CustomResourceDefinition, client.Object) {
		crd := testapi.CRDs()[0]
		crd.Spec.Group = prefix + "." + f.namespace + ".example.com"
		crd.Name = "widgets." + crd.Spec.Group
		obj := unstructuredObject(schema.GroupVersionKind{Group: crd.Spec.Group, Version: "v1", Kind: "Widget"})
		obj.SetNamespace(f.namespace)
		obj.SetName("w")
		return crd, obj
	}
	install := func(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) {
		GinkgoHelper()
		Expect(cluster.Client().Create(ctx, crd)).To(Succeed())
		Expect(await.Until(ctx, f.waiter, crd, await.CRDEstablished(crd))).To(Succeed())
	}

	It("works straight after CRDEstablished, however late discovery is", func(ctx SpecContext) {
		for i := range 5 {
			crd, obj := newKind(fmt.Sprint("new", i))
			install(ctx, crd)
			Expect(await.Deleted(ctx, f.waiter, obj)).To(Succeed())
		}

		crd, obj := newKind("undiscovered")
		late := f.proxy.Fail(tenuretest.Match{Verbs: []string{"get"}, Path: "/apis/" + crd.Spec.Group}, http.StatusNotFound)
		Expect(await.Deleted(ctx, f.waiter, obj)).To(MatchError(meta.IsNoMatchError, "IsNoMatchError"))
		Expect(late.Hits()).NotTo(BeZero())
		install(ctx, crd)
		Expect(await.Deleted(ctx, f.waiter, obj)).To(Succeed())
	})

	It("succeeds once a name that was taken has been changed", func(ctx SpecContext) {
		first, _ := newKind("clash")
		second := first.DeepCopy()
		second.Name, second.Spec.Names.Plural = "others."+first.Spec.Group, "others"
		install(ctx, first)
		Expect(cluster.Client().Create(ctx, second)).To(Succeed())
		established := await.CRDEstablished(second)
		Expect(await.Until(ctx, f.waiter, second, established)).To(MatchError(await.ErrFailed))

		rename := `{"spec":{"names":{"kind":"Other","listKind":"OtherList","singular":"other"}}}`
		Expect(cluster.Client().Patch(ctx, second, client.RawPatch(types.MergePatchType, []byte(rename)))).To(Succeed())
		Expect(established(second)).To(BeFalse(), "the reply still has the old conflict")
		Expect(await.Until(ctx, f.waiter, second, established)).To(Succeed())
	})

	DescribeTable("ends with a no-match error, and reports no deletion", func(ctx SpecContext, change func(context.Context, *apiextensionsv1.CustomResourceDefinition) error) {
		crd, obj := newKind("leaving")
		install(ctx, crd)
		waiter := f.waiter.With(await.Options{MaxSilence: 3 * time.Second, RefusalTimeout: time.Second})
		result := background(func() error { return await.Until(ctx, waiter, obj, isLabelled) })
		Eventually(f.proxy.Answered).WithArguments(tenuretest.Match{Verbs: watches.Verbs, Path: "/widgets?"}, 200).ShouldNot(BeZero())
		Expect(change(ctx, crd)).To(Succeed())
		Eventually(result).Should(Receive(And(MatchError(meta.IsNoMatchError, "IsNoMatchError"), Not(MatchError(await.ErrDeleted)))))
	},
		Entry("when its CRD is deleted", func(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) error {
			return cluster.Client().Delete(ctx, crd)
		}),
		Entry("when only another version is served", func(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) error {
			patch, next := client.MergeFrom(crd.DeepCopy()), crd.Spec.Versions[0]
			next.Name, next.Storage, crd.Spec.Versions[0].Served = "v2", false, false
			crd.Spec.Versions = append(crd.Spec.Versions, next)
			return cluster.Client().Patch(ctx, crd, patch)
		}),
	)

	It("goes on when the storage version changes, and sees the object go with its CRD", func(ctx SpecContext) {
		crd, obj := newKind("upgraded")
		install(ctx, crd)
		Eventually(func() error { return cluster.Client().Create(ctx, obj) }).Should(Succeed())
		awaited := obj.DeepCopyObject().(client.Object)
		result := background(func() error { return await.Until(ctx, f.waiter, awaited, isLabelled) })
		Eventually(f.seen).Should(ContainElement(HaveField("Object.GetName()", "w")))

		patch, next := client.MergeFrom(crd.DeepCopy()), crd.Spec.Versions[0]
		next.Name, crd.Spec.Versions[0].Storage = "v2", false
		crd.Spec.Versions = append(crd.Spec.Versions, next)
		Expect(cluster.Client().Patch(ctx, crd, patch)).To(Succeed())
		Expect(cluster.Client().Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"done":"yes"}}}`)))).To(Succeed())
		Eventually(result).Should(Receive(Succeed()))

		Eventually(f.proxy.Open).WithArguments(watches).Should(BeZero())
		result = background(func() error { return await.Deleted(ctx, f.waiter, awaited) })
		f.watching()
		Expect(cluster.Client().Delete(ctx, crd)).To(Succeed())
		Eventually(result).Should(Receive(Succeed()))
	})
})

package nsselector_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/internal/versions"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// picky is a Widget whose Go type is stricter than its CRD.
type picky struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Value pickyValue `json:"value"`
	} `json:"spec"`
}

type pickyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []picky `json:"items"`
}

type pickyValue string

func (v *pickyValue) UnmarshalJSON(text []byte) error {
	if string(text) == `"undecodable"` {
		return errors.New("no such value")
	}
	return json.Unmarshal(text, (*string)(v))
}

func (p *picky) DeepCopyObject() runtime.Object {
	copied := *p
	p.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

func (l *pickyList) DeepCopyObject() runtime.Object { return new(*l) }

func withPickyWidgets(opts *cache.Options) {
	opts.Scheme = runtime.NewScheme()
	opts.Scheme.AddKnownTypeWithName(testapi.GroupVersion.WithKind("Widget"), &picky{})
	opts.Scheme.AddKnownTypeWithName(testapi.GroupVersion.WithKind("WidgetList"), &pickyList{})
	metav1.AddToGroupVersion(opts.Scheme, testapi.GroupVersion)
}

var _ = inBothModes("An object that cannot be decoded", func() {
	It("fails only its own namespace, and is named, as by a stock cache of each namespace", func() {
		healthy, broken, unselected := newNamespace(), newNamespace(), newUnselectedNamespace()
		good, bad, foreign := newWidget(healthy, "good"), newWidget(broken, "bad"), newWidget(unselected, "foreign")
		setValue(foreign, "undecodable")
		options := cache.Options{DefaultNamespaces: map[string]cache.Config{healthy: {}, broken: {}}}
		withPickyWidgets(&options)
		stock := must(cache.New(everywhere.Config(), options))
		DeferCleanup(testkit.Run(stock))
		Expect(stock.WaitForCacheSync(ctx)).To(BeTrue())
		op := newOperator(everywhere.Config(), nsselector.Options{Labels: inGroup()}, withPickyWidgets).start()
		expectValue := func(obj client.Object, want string) {
			GinkgoHelper()
			for _, reader := range []client.Reader{stock, op.cache} {
				Eventually(func() (pickyValue, error) {
					var got picky
					err := reader.Get(ctx, client.ObjectKeyFromObject(obj), &got)
					return got.Spec.Value, err
				}, "30s").Should(BeEquivalentTo(want))
			}
		}
		expectValue(bad, "")

		setValue(bad, "undecodable")
		patch(foreign, `{"metadata":{"labels":{"edited":"yes"}}}`)
		Eventually(op.statusOf(broken)).Should(And(beIn(nsselector.StateDegraded, nsselector.ReasonUnavailable), failWith(broken+"/bad cannot be decoded")))
		setValue(good, "edited")
		expectValue(good, "edited")
		expectValue(bad, "")
		Expect(op.statusOf(healthy)()).To(beActive())
		Expect(op.ready()).To(Succeed())

		By("failing the first list of a namespace that joins, and recovering once it is mended")
		label(unselected)
		Eventually(op.statusOf(unselected)).Should(failWith(unselected + "/foreign cannot be decoded"))
		setValue(bad, "mended")
		Expect(admin.Delete(ctx, foreign)).To(Succeed())
		expectValue(bad, "mended")
		Eventually(op.Status).Should(HaveField("Namespaces", HaveEach(beActive())))
	})
})

var _ = inBothModes("A quiet kind, on a server whose cache may lag behind etcd,", func() {
	It("is listed in many namespaces, and in one that joins, with no wait for that cache", func() {
		names := make([]string, 60)
		for n := range names {
			names[n] = fmt.Sprint(group, "-", n)
		}
		proxy := proxyFor(newUser(tenuretest.Grant{Rules: []rbacv1.PolicyRule{testkit.Rule(corev1.Resource("podtemplates"), "list", "watch")}}))
		op := newOperator(proxy.Config(), nsselector.Options{Patterns: names})
		op.listen(&corev1.PodTemplate{})
		op.start()
		joins := newUnselectedNamespace()
		Expect(op.Select(append(names, joins), nil)).To(Succeed())
		Expect(op.cache.List(ctx, &corev1.PodTemplateList{}, client.InNamespace(joins))).To(Succeed())
		Expect(proxy.Answered(tenuretest.Match{}, http.StatusGatewayTimeout)).To(BeZero())
		Expect(op.Status().Namespaces).To(And(HaveLen(61), HaveEach(beActive())))
	})
})

var _ = Describe("WatchAuto with only RoleBindings", func() {
	It("is refused once for each kind, and then asks the authorizer", Label("slow"), func() {
		name := newNamespace()
		proxy := proxyFor(newUser(tenuretest.Grant{Rules: namespaceRules}, tenuretest.Grant{Namespace: name, Rules: operatorRules}))
		op := newOperator(proxy.Config(), nsselector.Options{Labels: inGroup(), Watch: nsselector.WatchAuto})
		op.listen(&testapi.Widget{})
		op.start()
		reviews := func() int {
			return proxy.Answered(tenuretest.Match{Path: "/selfsubjectaccessreviews"}, http.StatusCreated)
		}
		Eventually(reviews, "30s").Should(Equal(1))
		Consistently(reviews, 6*time.Second).Should(Equal(1))
		Expect(proxy.Count(allWidgets())).To(Equal(1))
	})
})

var _ = inBothModes("An informer", func() {
	It("is a SharedIndexInformer that answers as a stock one does", func() {
		ours, first, second := labels.Set{"spec": group}, newNamespace(), newNamespace()
		configure := func(opts *cache.Options) { opts.DefaultLabelSelector = labels.SelectorFromSet(ours) }
		op := newOperator(everywhere.Config(), nsselector.Options{Patterns: []string{byMode(first+","+second, "*")}}, configure)
		options := cache.Options{Scheme: scheme}
		configure(&options)
		stock := must(cache.New(everywhere.Config(), options))
		var informers []toolscache.SharedIndexInformer
		for _, each := range []cache.Cache{stock, op.cache} {
			Expect(each.IndexField(ctx, &testapi.Widget{}, "name", func(obj client.Object) []string { return []string{obj.GetName()} })).To(Succeed())
			informer, isShared := must(each.GetInformer(ctx, &testapi.Widget{})).(toolscache.SharedIndexInformer)
			Expect(isShared).To(BeTrue())
			Expect(informer.AddIndexers(toolscache.Indexers{"plain": func(obj any) ([]string, error) { return []string{obj.(client.Object).GetName()}, nil }})).To(Succeed())
			informers = append(informers, informer)
		}
		op.start()
		DeferCleanup(testkit.Run(stock))
		_, isShared := must(op.cache.GetInformer(ctx, &corev1.Namespace{})).(toolscache.SharedIndexInformer)
		Expect(isShared).To(BeTrue())

		var written []*testapi.Widget
		for _, key := range []client.ObjectKey{{Namespace: first, Name: "a"}, {Namespace: first, Name: "b"}, {Namespace: second, Name: "a"}} {
			widget := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: ours}}
			Expect(admin.Create(ctx, widget)).To(Succeed())
			written = append(written, widget)
		}
		for _, informer := range informers {
			store := informer.GetIndexer()
			Eventually(informer.GetStore().ListKeys).Should(ConsistOf(first+"/a", first+"/b", second+"/a"))
			Eventually(store.LastStoreSyncResourceVersion).Should(Satisfy(func(version string) bool { return versions.HasReached(version, written[1].ResourceVersion) }))
			Expect(store.IndexKeys("plain", "a")).To(ConsistOf(first+"/a", second+"/a"))
			Expect(store.IndexKeys("field:name", first+"/a")).To(ConsistOf(first + "/a"))
			Expect(store.IndexKeys("field:name", "__all_namespaces/a")).To(HaveLen(2))
			Expect(store.ByIndex(toolscache.NamespaceIndex, first)).To(HaveLen(2))
			Expect(store.Index("plain", written[0])).To(HaveLen(2))
			Expect(store.ListIndexFuncValues("plain")).To(ConsistOf("a", "b"))
			Expect(store.ByIndex("missing", "a")).Error().To(HaveOccurred())
			item, exists, err := store.Get(written[1])
			Expect(item, err).To(HaveField("Name", "b"))
			Expect(exists).To(BeTrue())
			_, exists, err = store.GetByKey(second + "/b")
			Expect(exists, err).To(BeFalse())
		}
	})
})

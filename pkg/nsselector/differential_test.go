package nsselector_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

// world makes random changes and reads. A failure repeats with the same -ginkgo.seed.
type world struct {
	*rand.Rand
	namespaces []string
}

var (
	objectNames = []string{"a", "b", "c", "d"}
	colours     = []string{"red", "green", "blue"}
)

func pick[T any](w world, choices ...T) T { return choices[w.IntN(len(choices))] }

// forms are a custom and a built-in kind, each typed, unstructured and metadata-only.
func forms() (all []client.Object) {
	for _, typed := range []client.Object{&testapi.Widget{}, &corev1.ConfigMap{}} {
		loose, partial := &unstructured.Unstructured{}, &metav1.PartialObjectMetadata{}
		gvk := must(apiutil.GVKForObject(typed, scheme))
		loose.SetGroupVersionKind(gvk)
		partial.SetGroupVersionKind(gvk)
		all = append(all, typed, loose, partial)
	}
	return all
}

func (w world) change() {
	obj := pick[client.Object](w, &testapi.Widget{}, &corev1.ConfigMap{})
	obj.SetNamespace(pick(w, w.namespaces...))
	obj.SetName(pick(w, objectNames...))
	if w.IntN(5) == 0 {
		Expect(client.IgnoreNotFound(admin.Delete(ctx, obj))).To(Succeed())
		return
	}
	colour, shade := pick(w, colours...), pick(w, colours...)
	obj.SetLabels(map[string]string{"colour": colour, "shade": shade})
	if err := admin.Create(ctx, obj); !apierrors.IsAlreadyExists(err) {
		Expect(err).To(Succeed())
		return
	}
	patch(obj, `{"metadata":{"labels":{"colour":%q,"shade":%q}}}`, colour, shade)
}

// read returns a question, and a function that puts it to a cache.
func (w world) read() (string, func(client.Reader) string) {
	form, namespace := pick(w, forms()...), pick(w, w.namespaces...)
	if w.IntN(3) == 0 {
		key := client.ObjectKey{Namespace: namespace, Name: pick(w, objectNames...)}
		return fmt.Sprintf("get %T %s", form, key), func(reader client.Reader) string {
			obj := kinds.Empty(form)
			return answer(reader.Get(ctx, key, obj), obj)
		}
	}

	opts := &client.ListOptions{Namespace: pick(w, "", namespace), Limit: pick[int64](w, 0, 0, 0, 2)}
	opts.LabelSelector = pick(w, nil, labels.SelectorFromSet(labels.Set{"shade": pick(w, colours...)}))
	colour, either := fields.OneTermEqualSelector("colour", pick(w, colours...)), fields.OneTermEqualSelector("either", pick(w, colours...))
	opts.FieldSelector = pick(w, nil, nil, nil, colour, either, fields.AndSelectors(either, colour), fields.OneTermEqualSelector("raw", "red"),
		pick(w, fields.OneTermNotEqualSelector("colour", "red"), fields.OneTermEqualSelector("unindexed", "red"), fields.Everything()))
	return fmt.Sprintf("list %T %+v", form, opts), func(reader client.Reader) string { return listAnswer(reader, form, opts) }
}

func listAnswer(reader client.Reader, form client.Object, opts *client.ListOptions) string {
	list := must(kinds.EmptyList(scheme, form))
	err := reader.List(ctx, list, opts)
	items := must(meta.ExtractList(list))
	if err == nil && opts.Limit > 0 {
		return fmt.Sprint(len(items), " items") // Which ones is unspecified.
	}
	if err == nil {
		return answer(nil, items...) + list.GetContinue()
	}
	return answer(err)
}

func answer(err error, objects ...runtime.Object) string {
	switch {
	case apierrors.IsNotFound(err):
		return err.Error()
	case err != nil:
		return "an error"
	}
	texts := make([]string, len(objects))
	for i, obj := range objects {
		texts[i] = string(must(json.Marshal(obj)))
	}
	slices.Sort(texts)
	return strings.Join(texts, "\n")
}

func addIndexes(c cache.Cache, form client.Object) {
	GinkgoHelper()
	Expect(c.IndexField(ctx, form, "colour", func(obj client.Object) []string { return []string{obj.GetLabels()["colour"]} })).To(Succeed())
	Expect(c.IndexField(ctx, form, "either", func(obj client.Object) []string { return slices.Collect(maps.Values(obj.GetLabels())) })).To(Succeed())
	Expect(must(c.GetInformer(ctx, form)).AddIndexers(toolscache.Indexers{"field:raw": func(item any) ([]string, error) {
		obj := item.(client.Object)
		return []string{obj.GetNamespace() + "/" + obj.GetLabels()["shade"], "__all_namespaces/" + obj.GetLabels()["shade"]}, nil
	}})).To(Succeed())
}

// mirror rebuilds the cache's contents from its events, and notes any that is out of order.
type mirror struct {
	events
	lock     sync.Mutex
	versions map[client.ObjectKey]string
}

func (m *mirror) step(item any, known bool, version string) {
	m.lock.Lock()
	defer m.lock.Unlock()
	key := client.ObjectKeyFromObject(item.(client.Object))
	if _, has := m.versions[key]; has != known {
		m.add(fmt.Sprint("out of order: ", key))
	}
	m.versions[key] = version
	if version == "" {
		delete(m.versions, key)
	}
}

func (m *mirror) OnAdd(obj any, _ bool) { m.step(obj, false, obj.(client.Object).GetResourceVersion()) }
func (m *mirror) OnUpdate(_, obj any)   { m.step(obj, true, obj.(client.Object).GetResourceVersion()) }
func (m *mirror) OnDelete(obj any)      { m.step(obj, true, "") }

func (m *mirror) OnNamespaceDropped(name string) {
	m.lock.Lock()
	defer m.lock.Unlock()
	maps.DeleteFunc(m.versions, func(key client.ObjectKey, _ string) bool { return key.Namespace == name })
}

func (m *mirror) contents() map[client.ObjectKey]string {
	m.lock.Lock()
	defer m.lock.Unlock()
	return maps.Clone(m.versions)
}

func compareWithStockCache(stream uint64, configure func(*cache.Options)) {
	w := world{Rand: rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), stream))}
	for range 4 {
		w.namespaces = append(w.namespaces, newNamespace())
	}
	op := newOperator(cluster.Config(), nsselector.Options{Labels: inGroup(), SyncTimeout: patient}, configure)
	shuffled := forms()
	w.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	early, late := shuffled[:3], shuffled[3:]
	for _, form := range early {
		addIndexes(op.cache, form)
	}
	heard := &mirror{versions: map[client.ObjectKey]string{}}
	must(must(op.cache.GetInformer(ctx, &testapi.Widget{})).AddEventHandler(heard))
	op.start()

	selected := map[string]cache.Config{}
	for _, name := range w.namespaces {
		selected[name] = cache.Config{}
	}
	for range 4 {
		for range 30 {
			w.change()
			// A stock cache with no namespace has them all, so one always stays.
			name := pick(w, w.namespaces...)
			switch _, in := selected[name]; {
			case w.IntN(5) > 0:
			case !in:
				label(name)
				selected[name] = cache.Config{}
			case len(selected) > 1:
				unlabel(name)
				delete(selected, name)
			}
		}
		for _, form := range late {
			addIndexes(op.cache, form)
		}
		late = nil
		if form := pick(w, forms()[1:]...); w.IntN(2) == 0 {
			Expect(op.cache.RemoveInformer(ctx, form)).To(Succeed())
			addIndexes(op.cache, form)
		}

		opts := cache.Options{Scheme: scheme, Mapper: op.mgr.GetRESTMapper(), DefaultNamespaces: selected}
		configure(&opts)
		stock := must(cache.New(cluster.Config(), opts))
		for _, form := range forms() {
			addIndexes(stock, form)
		}
		stop := testkit.Run(stock)
		DeferCleanup(stop)
		Expect(stock.WaitForCacheSync(ctx)).To(BeTrue())

		// A flap that is still on its way would change the answers below, so wait for a later event.
		marker := newNamespace()
		Eventually(op.Namespaces).Should(ContainElement(marker))
		unlabel(marker)
		Eventually(op.Namespaces).Should(Equal(slices.Sorted(maps.Keys(selected))))
		for _, form := range forms() {
			all := &client.ListOptions{}
			Eventually(listAnswer).WithArguments(op.cache, form, all).Should(Equal(listAnswer(stock, form, all)))
		}
		for range 150 {
			question, ask := w.read()
			Expect(ask(op.cache)).To(Equal(ask(stock)), question)
		}

		var widgets testapi.WidgetList
		Expect(stock.List(ctx, &widgets)).To(Succeed())
		versions := map[client.ObjectKey]string{}
		for _, widget := range widgets.Items {
			versions[client.ObjectKeyFromObject(&widget)] = widget.ResourceVersion
		}
		Eventually(heard.contents).Should(Equal(versions))
		Expect(heard.all()).NotTo(ContainElement(HavePrefix("out of order")))
		Expect(stop()).To(Succeed())
	}
}

var _ = inBothModes("Random changes and reads", func() {
	DescribeTable("give the answers of a stock cache", compareWithStockCache,
		Entry("with no options", Label("slow"), uint64(1), func(*cache.Options) {}),
		Entry("with defaults and ByObject", uint64(2), func(opts *cache.Options) {
			opts.DefaultLabelSelector = must(labels.Parse("colour!=red"))
			opts.DefaultFieldSelector = fields.OneTermNotEqualSelector("metadata.name", "d")
			opts.DefaultTransform = cache.TransformStripManagedFields()
			opts.ByObject = map[client.Object]cache.ByObject{
				&testapi.Widget{}: {Label: must(labels.Parse("shade in (red,green)")), Transform: func(item any) (any, error) {
					item.(client.Object).SetAnnotations(map[string]string{"transformed": "yes"})
					return item, nil
				}},
				&corev1.ConfigMap{}: {Field: fields.Everything(), UnsafeDisableDeepCopy: new(true)},
			}
		}),
	)
})

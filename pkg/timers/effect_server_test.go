package timers_test

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var schemaReads = tenuretest.Match{Path: "/openapi/v3"}

func reported(text string) OmegaMatcher {
	return And(HaveField("LastError", MatchError(ContainSubstring(text))), HaveField("Failing", 1), HaveField("PendingWrites", 0))
}

func named(s *site, kind, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(testapi.GroupVersion.WithKind(kind))
	obj.SetNamespace(s.namespace)
	obj.SetName(name)
	return obj
}

// storedStatus returns a function that reads a status exactly as the server has it.
func storedStatus(obj *unstructured.Unstructured) func() string {
	return func() string { return string(must(yaml.Marshal(reread(obj)().Object["status"]))) }
}

// denyMessage makes admission deny, in the site's namespace, a Widget whose message is "bad".
func (s *site) denyMessage(ctx context.Context, reason metav1.StatusReason) {
	GinkgoHelper()
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}
	Expect(yaml.UnmarshalStrict(fmt.Appendf(nil, `
matchConstraints:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}
  resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [UPDATE], resources: [widgets/status]}]
validations: [{expression: "object.?status.?message.orValue('') != 'bad'", reason: %s}]`, s.namespace, reason), &policy.Spec)).To(Succeed())
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: policy.ObjectMeta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	for _, obj := range []client.Object{policy, binding} {
		Expect(cluster.Client().Create(ctx, obj)).To(Succeed())
		DeferCleanup(func(ctx context.Context) error { return cluster.Client().Delete(ctx, obj) })
	}
	Eventually(func() error {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"status":{"message":"bad"}}`))
		return cluster.Client().Status().Patch(ctx, &widget{ObjectMeta: s.meta("a")}, patch, client.DryRunAll)
	}).Should(MatchError(ContainSubstring("failed expression")))
}

var _ = Describe("A status write", func() {
	var s *site
	BeforeEach(func() { s = newSite(mayWriteAnyKind) })

	It("follows a CRD that loses its status subresource and gains it again", Serial, func(ctx context.Context) {
		lever := named(s, "Lever", "a")
		Expect(cluster.Client().Create(ctx, lever)).To(Succeed())
		timer := startDaily(s, lever, func(obj *unstructured.Unstructured) {
			count, _, _ := unstructured.NestedInt64(obj.Object, "status", "count")
			obj.Object["status"] = map[string]any{"count": count + 1}
		})
		Eventually(storedStatus(lever)).Should(MatchYAML("count: 1"))

		for i, subresources := range []string{`{}`, `{"status":{}}`} {
			crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "levers." + testapi.GroupVersion.Group}}
			patch := fmt.Appendf(nil, `[{"op":"add","path":"/spec/versions/0/subresources","value":%s}]`, subresources)
			Expect(cluster.Client().Patch(ctx, crd, client.RawPatch(types.JSONPatchType, patch))).To(Succeed())
			Eventually(func() bool {
				list := must(discovery.NewDiscoveryClientForConfigOrDie(cluster.Config()).ServerResourcesForGroupVersion(testapi.GroupVersion.String()))
				return strings.Contains(list.String(), "levers/status")
			}).Should(Equal(i == 1))

			Eventually(timer.RunNow).WithArguments(s.key("a")).Should(Succeed())
			Eventually(storedStatus(lever)).Should(MatchYAML(fmt.Sprint("count: ", i+2)))
		}
		Eventually(timer.Status).Should(And(HaveField("Failing", 0), HaveField("PendingWrites", 0)))
	})

	It("reports a field that the schema prunes, and does not send it again", func() {
		obj := s.createGizmo("a", "{phase: Up}")
		timer := startDaily(s, &gizmo{}, func(obj *gizmo) { obj.Status.Count, obj.Status.Pruned = 1, "lost" })
		Eventually(timer.Status).Should(reported("status.pruned: the server accepted the change, but the object does not show it"))
		Expect(reread(obj)()).To(counted(1))
		Consistently(s.proxy.Count).WithArguments(statusWrites).Should(Equal(1))
	})

	DescribeTable("is dropped if the server refuses it, and the next one lands", func(ctx context.Context, reason metav1.StatusReason, message, want string) {
		s.create("a")
		if reason != "" {
			s.denyMessage(ctx, reason)
		}
		var runs atomic.Int64
		timer := startDaily(s, &widget{}, func(obj *widget) {
			obj.Status.Count++
			if runs.Add(1) == 1 {
				obj.Status.Message = message
			}
		})
		Eventually(timer.Status).Should(And(reported("the change to count, message is dropped"), reported(want)))
		Expect(s.stored("a")()).To(And(counted(0), HaveField("Status.Message", "")))
		Expect(s.proxy.Count(statusWrites)).To(BeNumerically("<=", 3))

		Expect(timer.RunNow(s.key("a"))).To(Succeed())
		Eventually(s.stored("a")).Should(counted(1))
		Eventually(timer.Status).Should(HaveField("Failing", 0))
	},
		Entry("by a policy, with a 403", metav1.StatusReasonForbidden, "bad", "denied request"),
		Entry("by a policy, with a 422", metav1.StatusReasonInvalid, "bad", "denied request"),
		Entry("as too large for etcd", metav1.StatusReason(""), strings.Repeat("x", 1700<<10), "too large to store"),
		Entry("as too large for etcd's client", metav1.StatusReason(""), strings.Repeat("x", 2500<<10), "too large to store"),
		Entry("as too large for a request", metav1.StatusReason(""), strings.Repeat("x", 4<<20), "too large to store"),
	)

	It("writes and rewrites a status of the largest supported size", func() {
		s.create("a")
		timer := startDaily(s, &widget{}, func(obj *widget) {
			obj.Status.Count++
			obj.Status.Conditions = []metav1.Condition{{Type: "Big", Message: strings.Repeat(fmt.Sprint(obj.Status.Count), 1<<20)}}
		})
		Eventually(s.proxy.Answered).WithArguments(statusWrites, http.StatusOK).Should(Equal(1))
		Expect(timer.RunNow(s.key("a"))).To(Succeed())
		Eventually(s.proxy.Answered).WithArguments(statusWrites, http.StatusOK).Should(Equal(2))
		Expect(s.stored("a")()).To(counted(2))

		// An informer goes on decoding a large event after its manager has stopped, which would look like a leak.
		Eventually(func() (*widget, error) {
			cached := &widget{}
			return cached, s.mgr.GetCache().Get(context.Background(), s.key("a"), cached)
		}).Should(counted(2))
	})

	It("is retried until a missing permission is granted", func(ctx context.Context) {
		user := must(cluster.NewUser(ctx, "operator", tenuretest.Grant{Rules: []rbacv1.PolicyRule{mayWatch}}))
		s.connect(user.Config())
		s.create("a")
		timer := startDaily(s, &widget{}, func(obj *widget) { obj.Status.Count++ })
		Eventually(s.proxy.Answered).WithArguments(statusWrites, http.StatusForbidden).Should(BeNumerically(">=", 2))
		Expect(timer.Status().PendingWrites).To(Equal(1))
		Expect(user.Grant(ctx, tenuretest.Grant{Rules: []rbacv1.PolicyRule{mayPatchStatus}})).To(Succeed())
		Eventually(s.stored("a")).Should(counted(1))
	})

	// race lets another writer in between a run's start and its write.
	race := func(before string, edit func(*gizmo), theirs string) func() string {
		GinkgoHelper()
		obj := s.createGizmo("a", before)
		timer := startDaily(s, &gizmo{}, func(own *gizmo) {
			defer GinkgoRecover()
			patchStatus(obj, theirs)
			edit(own)
		})
		Eventually(s.metric).WithArguments("runs_total").Should(Equal(1.0))
		Eventually(timer.Status).Should(HaveField("PendingWrites", 0))
		Expect(timer.Status().LastError).To(Succeed())
		return storedStatus(named(s, "Gizmo", "a"))
	}

	DescribeTable("merges a list by the keys that the server has for it", func(schemaIsServed bool) {
		if !schemaIsServed {
			fault := s.proxy.Fail(schemaReads, http.StatusForbidden)
			defer func() { Expect(fault.Hits()).NotTo(BeZero()) }()
		}
		stored := race(`{phase: Up, ports: [{port: 53}, {port: 53, protocol: UDP}]}`,
			func(obj *gizmo) { obj.Status.Ports[1].Ours = "a" },
			`{ports: [{port: 80}, {port: 53}, {port: 53, protocol: UDP, theirs: b}]}`)
		Expect(stored()).To(MatchYAML(`{phase: Up, ports: [{port: 80, protocol: TCP}, {port: 53, protocol: TCP}, {port: 53, protocol: UDP, ours: a, theirs: b}]}`))
	}, Entry("in its schema", true), Entry("in the object's managed fields", false))

	It("takes a condition and a list without keys whole from one writer", func() {
		stored := race(`{phase: Up, hosts: [a], conditions: [{type: Ready, status: "True", reason: Fine, message: old}]}`,
			func(obj *gizmo) { obj.Status.Hosts, obj.Status.Conditions[0].Message = []string{"b"}, "healthy" },
			`{hosts: [c], conditions: [{type: Ready, status: "False", reason: Broken, message: down}]}`)
		Expect(stored()).To(MatchYAML(`{phase: Up, hosts: [b], conditions: [{type: Ready, status: "False", reason: Broken, message: down}]}`))
	})

	It("keeps what another writer has appended to a list without keys", func() {
		stored := race(`{phase: Up, hosts: [a]}`, func(obj *gizmo) { obj.Status.Hosts = append(obj.Status.Hosts, "ours") }, `{hosts: [a, theirs]}`)
		Expect(stored()).To(MatchYAML(`{phase: Up, hosts: [a, theirs, ours]}`))
	})

	It("owns only what it changed and what the schema requires", func(ctx context.Context) {
		first := s.createGizmo("first", "")
		startDaily(s, &gizmo{}, func(obj *gizmo) { obj.Status.Count++ })
		Eventually(reread(first)).Should(counted(1))
		Expect(storedStatus(named(s, "Gizmo", "first"))()).To(MatchYAML(`{count: 1, phase: ""}`))

		applied := named(s, "Gizmo", "first")
		applied.Object["status"] = map[string]any{"ready": true}
		Expect(cluster.Client().Status().Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner("reconciler"))).To(Succeed())

		Eventually(reread(s.createGizmo("second", ""))).Should(counted(1))
		Expect(s.proxy.Count(tenuretest.Match{Path: "second"})).To(Equal(1), "the schema is known by now")
	})

	It("takes one request for a list whose Go type has nulls, and reads no schema", func() {
		obj := s.createGizmo("a", `{phase: Up, ports: [{port: 80}]}`)
		startDaily(s, &gizmo{}, func(obj *gizmo) { obj.Status.Ports[0].Ours = "a" })
		Eventually(reread(obj)).Should(HaveField("Status.Ports", ConsistOf(HaveField("Ours", "a"))))
		Expect([]int{s.proxy.Count(statusWrites), s.proxy.Count(liveReads), s.proxy.Count(schemaReads)}).To(Equal([]int{1, 0, 0}))
	})

	It("merges the lists of a built-in kind by their keys", func(ctx context.Context) {
		s = newSite(testkit.Rule(corev1.Resource("pods"), "list", "watch"), testkit.Rule(corev1.Resource("pods/status"), "patch"))
		pod := &corev1.Pod{ObjectMeta: s.meta("a"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
		Expect(cluster.Client().Create(ctx, pod)).To(Succeed())
		timer := startDaily(s, &corev1.Pod{}, func(own *corev1.Pod) {
			defer GinkgoRecover()
			patchStatus(pod, `{conditions: [{type: Theirs, status: "True"}]}`)
			own.Status.Conditions = append(own.Status.Conditions, corev1.PodCondition{Type: "Ours", Status: corev1.ConditionTrue})
		})
		Eventually(reread(pod)).Should(HaveField("Status.Conditions", HaveLen(2)))
		Expect(s.proxy.Answered(schemaReads, http.StatusOK)).To(Equal(1))
		Expect(timer.Status().LastError).To(Succeed())
	})

	It("is seen by a client that reads its own writes, with no second informer", func(ctx context.Context) {
		cacheOptions := &client.CacheOptions{}
		option := reflect.ValueOf(cacheOptions).Elem().FieldByName("EnableReadYourWritesConsistency")
		if !option.IsValid() {
			Skip("controller-runtime has this option from v0.25 on")
		}
		option.Set(reflect.ValueOf(new(true)))
		s.newManager(func(o *manager.Options) { o.Client.Cache = cacheOptions })
		s.create("a")
		var runs atomic.Int64
		timer := startDaily(s, &widget{}, func(obj *widget) { obj.Status.Count = runs.Add(1) })
		Eventually(s.stored("a")).Should(counted(1))
		lag := s.proxy.Lag(watches, 10*tick)
		Expect(timer.RunNow(s.key("a"))).To(Succeed())
		Eventually(s.stored("a")).Should(counted(2))

		cached := &widget{}
		Expect(s.mgr.GetClient().Get(ctx, s.key("a"), cached)).To(Succeed())
		Expect(cached).To(counted(2))
		Expect(lag.Hits()).To(Equal(1))
	})
})

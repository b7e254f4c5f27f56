package deploy_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func recordOf(ctx context.Context, namespace string) (string, error) {
	record, err := get(ctx, namespace, "served-namespaces", &corev1.ConfigMap{})
	return record.Data["namespaces.json"], err
}

// render builds a kustomization of these folders of the repository.
func render(ctx context.Context, name string, resources, components []string) string {
	GinkgoHelper()
	dir := must(filepath.EvalSymlinks(GinkgoT().TempDir()))
	relative := func(paths []string) string {
		var all []string
		for _, path := range paths {
			all = append(all, fmt.Sprintf("%q", must(filepath.Rel(dir, must(filepath.Abs(filepath.Join(root, path)))))))
		}
		return strings.Join(all, ", ")
	}
	text := fmt.Sprintf("namespace: %[1]s-system\nnamePrefix: %[1]s-\nresources: [%s]\ncomponents: [%s]\n", name, relative(resources), relative(components))
	Expect(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(text), 0o600)).To(Succeed())
	return must(world.Kubectl(ctx, "kustomize", dir))
}

var _ = Describe("The components", func() {
	const (
		home    = "acme-system"
		account = "acme-controller-manager"
	)

	It("each take an adopter's prefix and namespace, without the others", func(ctx SpecContext) {
		components := must(os.ReadDir(filepath.Join(root, "config", "components")))
		Expect(components).NotTo(BeEmpty())
		for _, component := range components {
			stream := render(ctx, "acme", []string{"config/rbac", "test/deploy/testdata/adopter/manager"}, []string{"config/components/" + component.Name()})
			for _, obj := range documents[rbacv1.RoleBinding](stream) {
				Expect(obj.Name).To(HavePrefix("acme-"))
				Expect(obj.Namespace).To(BeElementOf("", home))
				if strings.HasSuffix(obj.Kind, "Binding") {
					Expect(obj.RoleRef.Name).To(HavePrefix("acme-"))
					Expect(obj.Subjects).To(HaveExactElements(rbacv1.Subject{Kind: "ServiceAccount", Namespace: home, Name: account}))
				}
			}
		}
	})

	// That these are enough shows below, where the operator is refused nothing.
	DescribeTable("grant no more than their package's markers ask for", func(name string) {
		asked := map[string][]string{}
		marker := regexp.MustCompile(`\+kubebuilder:rbac:groups="?([^",]*)"?,resources=([^,]+),verbs=(\S+)`)
		for _, m := range marker.FindAllStringSubmatch(read("pkg/"+name+"/doc.go"), -1) {
			asked[fmt.Sprint(m[1:2], m[2:3])] = strings.Split(m[3], ";")
		}
		rules := documents[rbacv1.Role](read("config/components/" + name + "/rbac.yaml"))[0].Rules
		Expect(rules).To(HaveLen(len(asked)))
		for _, rule := range rules {
			Expect(asked).To(HaveKeyWithValue(fmt.Sprint(rule.APIGroups, rule.Resources), ContainElements(rule.Verbs)))
		}
	}, Entry("peering", "peering"), Entry("nsselector", "nsselector"))

	It("together run an adopter's operator, which has rights only where it is bound", func(ctx SpecContext) {
		apply(ctx, "-k", "testdata/adopter/default")
		tenant := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "tenant-a"}}
		Expect(world.Client.Create(ctx, tenant)).To(Succeed())
		must(world.Kubectl(ctx, "create", "rolebinding", account, "-n", tenant.Name, "--clusterrole=acme-manager-role", "--serviceaccount="+home+":"+account))

		may := func(verb, group, resource, namespace, name string) bool {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + home + ":" + account,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource, Namespace: namespace, Name: name},
			}}
			Expect(world.Client.Create(ctx, review)).To(Succeed())
			return review.Status.Allowed
		}
		Eventually(may).WithArguments("patch", rbacv1.GroupName, "rolebindings", tenant.Name, account).Should(BeTrue())
		Expect(may("patch", rbacv1.GroupName, "rolebindings", tenant.Name, "admin")).To(BeFalse())
		Expect(may("list", "", "secrets", "default", "")).To(BeFalse())
		Expect(may("get", "", "configmaps", home, "settings")).To(BeFalse())
		Expect(may("update", "coordination.k8s.io", "leases", "kube-system", "")).To(BeFalse())

		// In a Pod, the Lease's namespace comes from a file that only the kubelet can put there.
		p := startPod(ctx, must(get(ctx, home, account, &appsv1.Deployment{})), "--peering-namespace="+home)
		rotation := startRotation(ctx, tenant.Name, "key")
		Eventually(recordOf).WithArguments(ctx, home).Should(ContainSubstring(tenant.Name))
		Eventually(get[*rbacv1.RoleBinding]).WithArguments(ctx, tenant.Name, account, &rbacv1.RoleBinding{}).
			Should(HaveField("Finalizers", HaveExactElements(HavePrefix("tenure.dev/guard"))))

		events := func(namespace string) ([]eventsv1.Event, error) {
			var list eventsv1.EventList
			err := world.Client.List(ctx, &list, client.InNamespace(namespace))
			return list.Items, err
		}
		Eventually(events).WithArguments(home).Should(ContainElement(HaveField("Reason", "TermStarted")))
		failure := p.proxy.Fail(tenuretest.Match{Verbs: []string{"create"}, Path: "/secrets", Times: 1}, http.StatusInternalServerError)
		startRotation(ctx, tenant.Name, "unlucky")
		Expect(failure.Hits()).To(Equal(1))
		Eventually(events).WithArguments(tenant.Name).Should(ContainElement(HaveField("Type", corev1.EventTypeWarning)))
		Expect(p.proxy.Answered(tenuretest.Match{}, http.StatusForbidden)).To(BeZero())

		By("keeping its rights until it has cleaned up in a namespace that is deleted")
		secret := rig.SecretOf(rotation)
		Expect(world.Hold(ctx, secret)).To(Succeed())
		Expect(world.Client.Delete(ctx, tenant)).To(Succeed())
		Eventually(get[*rbacv1.RoleBinding]).WithArguments(ctx, tenant.Name, account, &rbacv1.RoleBinding{}).
			Should(HaveField("DeletionTimestamp", Not(BeNil())))
		Expect(world.Release(ctx, secret)).To(Succeed())
		Expect(world.WaitUntilGone(ctx, rotation)).To(Succeed())
		Expect(world.WaitUntilGone(ctx, &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: tenant.Name, Name: account}})).To(Succeed())
	})
})

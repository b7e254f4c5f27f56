package tenuretest_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func TestListingUnderFaults(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	cluster := tenuretest.New(t, tenuretest.Options{})

	user, err := cluster.NewUser(ctx, "operator", tenuretest.Grant{
		Namespace: "default",
		Rules:     []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list"}}},
	})
	g.Expect(err).NotTo(HaveOccurred())
	proxy, err := cluster.NewProxy(user.Config())
	g.Expect(err).NotTo(HaveOccurred())
	c, err := client.New(proxy.Config(), client.Options{})
	g.Expect(err).NotTo(HaveOccurred())

	fault := proxy.Fail(tenuretest.Match{Verbs: []string{"list"}, Path: "/secrets", Times: 1}, http.StatusServiceUnavailable)

	err = c.List(ctx, &corev1.SecretList{}, client.InNamespace("default"))
	g.Expect(apierrors.IsServiceUnavailable(err)).To(BeTrue())
	g.Expect(c.List(ctx, &corev1.SecretList{}, client.InNamespace("default"))).To(Succeed())
	g.Expect(fault.Hits()).To(Equal(1))
}

func ExampleUser_Token() {
	var (
		user  *tenuretest.User  // from Cluster.NewUser
		proxy *tenuretest.Proxy // from Cluster.NewProxy
	)
	token := user.Token(2 * time.Second)
	cfg := proxy.Config()
	cfg.BearerToken = token.Value
	fmt.Println("requests get a 401 from", token.Expiry)
}

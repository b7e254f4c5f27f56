package tenuretest_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var (
	beNotFound     = MatchError(apierrors.IsNotFound, "IsNotFound")
	beForbidden    = MatchError(apierrors.IsForbidden, "IsForbidden")
	beUnauthorized = MatchError(apierrors.IsUnauthorized, "IsUnauthorized")
)

func whoAmI(ctx context.Context, cfg *rest.Config) (string, error) {
	review := &authenticationv1.SelfSubjectReview{}
	err := clientFor(cfg).Create(ctx, review)
	return review.Status.UserInfo.Username, err
}

func withToken(cfg *rest.Config, token tenuretest.Token) *rest.Config {
	cfg.BearerToken = token.Value
	return cfg
}

var _ = Describe("A cluster", func() {
	var namespace string
	BeforeEach(func(ctx SpecContext) { namespace = must(cluster.NewNamespace(ctx, "cluster", nil)) })

	It("keeps objects and users over a restart, and then still collects garbage and removes namespaces", Serial, func(ctx SpecContext) {
		admin := cluster.Client()
		user := clientFor(must(cluster.NewUser(ctx, "reader", widgetRights(namespace, "get"))).Config())
		owner, dependent := widget(namespace, "owner"), widget(namespace, "dependent")
		Expect(admin.Create(ctx, owner)).To(Succeed())
		Expect(controllerutil.SetOwnerReference(owner, dependent, admin.Scheme())).To(Succeed())
		Expect(admin.Create(ctx, dependent)).To(Succeed())

		Expect(cluster.StopAPIServer()).To(Succeed())
		Eventually(get).WithArguments(ctx, user, owner).Should(MatchError(ContainSubstring("connection refused")))
		Expect(cluster.StartAPIServer()).To(Succeed())
		Expect(get(ctx, user, owner)).To(Succeed())

		Expect(admin.Delete(ctx, owner)).To(Succeed())
		Eventually(get).WithArguments(ctx, admin, dependent).Should(beNotFound)

		Expect(admin.Create(ctx, widget(namespace, "content"))).To(Succeed())
		gone := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
		Expect(admin.Delete(ctx, gone)).To(Succeed())
		Eventually(get).WithArguments(ctx, admin, gone).WithPolling(200 * time.Millisecond).Should(beNotFound)
	})

	It("reports a start whose controllers are not seen to work, until they are", Serial, func(ctx SpecContext) {
		// With no controller to fill in its usage, this quota refuses the ConfigMap that proves them.
		quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "none"}}
		quota.Spec.Hard = corev1.ResourceList{corev1.ResourceConfigMaps: resource.MustParse("0")}
		Expect(cluster.Client().Create(ctx, quota)).To(Succeed())
		quota.Status.Hard = quota.Spec.Hard
		Expect(cluster.Client().Status().Update(ctx, quota)).To(Succeed())

		Expect(cluster.RestartAPIServer()).To(MatchError(ContainSubstring("quota")))
		Expect(cluster.StartAPIServer()).To(MatchError(ContainSubstring("quota")))
		Expect(cluster.Client().Delete(ctx, quota)).To(Succeed())
		Eventually(cluster.StartAPIServer).Should(Succeed())
	})

	It("gives a user the rights granted and no others, from the moment a call returns", func(ctx SpecContext) {
		grant := widgetRights(namespace, "list")
		user := must(cluster.NewUser(ctx, "lister"))
		c := clientFor(user.Config())
		list := func(namespace string) error { return c.List(ctx, &testapi.WidgetList{}, client.InNamespace(namespace)) }
		Expect(whoAmI(ctx, user.Config())).To(Equal(user.Name()))

		for range 3 {
			Expect(list(namespace)).To(beForbidden)
			Expect(user.Grant(ctx, grant, grant)).To(Succeed())
			Expect(list(namespace)).To(Succeed())
			Expect(list("default")).To(beForbidden)
			Expect(c.Create(ctx, widget(namespace, "w"))).To(beForbidden)
			Expect(user.Revoke(ctx, grant)).To(Succeed())
		}
		Expect(user.Revoke(ctx, grant)).To(MatchError(ContainSubstring("no such grant")))
		Expect(user.Grant(ctx, widgetRights("", "list"))).To(Succeed())
		Expect(list("")).To(Succeed())
	})

	It("refuses an expired token: at once through a proxy, and soon after without one", func(ctx SpecContext) {
		user := must(cluster.NewUser(ctx, "expiring"))
		proxy := must(cluster.NewProxy(user.Config()))
		DeferCleanup(proxy.Close)
		var token tenuretest.Token
		Eventually(func() (string, error) { // on a busy machine a token can end before it arrives
			token = user.Token(3 * time.Second)
			return whoAmI(ctx, withToken(proxy.Config(), token))
		}).Should(Equal(user.Name()))
		var claims jwt.RegisteredClaims
		_, _, err := jwt.NewParser().ParseUnverified(token.Value, &claims)
		Expect(err).NotTo(HaveOccurred())
		Expect(claims.ExpiresAt.Time).To(BeTemporally("==", token.Expiry))

		time.Sleep(time.Until(token.Expiry))
		Expect(whoAmI(ctx, withToken(proxy.Config(), token))).Error().To(beUnauthorized)
		Eventually(func() error {
			_, err := whoAmI(ctx, withToken(user.Config(), token))
			return err
		}).WithPolling(500 * time.Millisecond).Should(beUnauthorized)
	})

	It("refuses a revoked token, and only that one", func(ctx SpecContext) {
		user := must(cluster.NewUser(ctx, "revoked"))
		proxy := must(cluster.NewProxy(user.Config()))
		DeferCleanup(proxy.Close)
		revoked, kept := user.Token(time.Hour), user.Token(time.Hour)
		Expect(whoAmI(ctx, withToken(proxy.Config(), revoked))).To(Equal(user.Name()))

		cluster.RevokeToken(revoked.Value)
		Expect(whoAmI(ctx, withToken(proxy.Config(), revoked))).Error().To(beUnauthorized)
		Expect(whoAmI(ctx, withToken(proxy.Config(), kept))).To(Equal(user.Name()))
	})

	It("names the option with a missing path, before it starts anything", func(ctx SpecContext) {
		Expect(tenuretest.Start(ctx, tenuretest.Options{CRDDirectoryPaths: []string{"absent"}})).Error().
			To(MatchError(ContainSubstring("Options.CRDDirectoryPaths")))
	})

	It("fills the built-in roles", func(ctx SpecContext) {
		view := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "view"}}
		Eventually(func() (*rbacv1.ClusterRole, error) { return view, get(ctx, cluster.Client(), view) }).Should(HaveField("Rules", Not(BeEmpty())))
	})

	It("can be used with kubectl", func(ctx SpecContext) {
		user := must(cluster.NewUser(ctx, "kubectl"))
		dir := GinkgoT().TempDir()
		kubeconfig := filepath.Join(dir, "kubeconfig")
		Expect(tenuretest.WriteKubeconfig(kubeconfig, user.Config())).To(Succeed())
		Expect(exec.CommandContext(ctx, cluster.Kubectl(), "--kubeconfig", kubeconfig, "--cache-dir", dir, "auth", "whoami").CombinedOutput()).
			To(ContainSubstring(user.Name()))
	})
})

package tokensource_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

const year = 365 * 24 * time.Hour

// project replaces dir/token as the kubelet does: it fills a new folder and swaps a symlink to it.
func project(dir, content string) string {
	GinkgoHelper()
	version, err := os.MkdirTemp(dir, "..version")
	Expect(err).NotTo(HaveOccurred())
	Expect(os.WriteFile(filepath.Join(version, "token"), []byte(content), 0o600)).To(Succeed())
	Expect(os.Symlink(filepath.Base(version), filepath.Join(dir, "..data_tmp"))).To(Succeed())
	Expect(os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data"))).To(Succeed())
	path := filepath.Join(dir, "token")
	Expect(os.Symlink("..data/token", path)).To(Or(Succeed(), MatchError(os.ErrExist)))
	return path
}

func clientFor(cfg *rest.Config) client.Client {
	GinkgoHelper()
	c, err := client.New(cfg, client.Options{})
	Expect(err).NotTo(HaveOccurred())
	return c
}

var _ = Describe("Sources", func() {
	var w *world
	BeforeEach(func(ctx context.Context) { w = newWorld(ctx) })
	newUser := func(ctx context.Context, namespace string, rule rbacv1.PolicyRule) *tenuretest.User {
		GinkgoHelper()
		user, err := cluster.NewUser(ctx, "bootstrap", tenuretest.Grant{Namespace: namespace, Rules: []rbacv1.PolicyRule{rule}})
		Expect(err).NotTo(HaveOccurred())
		return user
	}

	Describe("File", func() {
		It("follows a swapped symlink although the old token has a year left", func(ctx context.Context) {
			next, err := cluster.NewUser(ctx, "next")
			Expect(err).NotTo(HaveOccurred())
			dir := GinkgoT().TempDir()
			_, clients := connect(nil, tokensource.Options{File: project(dir, w.user.Token(year).Value)}, w.proxy.Config())
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))

			project(dir, next.Token(year).Value)
			Eventually(whoAmI).WithArguments(ctx, clients).WithPolling(200 * time.Millisecond).Should(Equal(next.Name()))
			Expect(w.proxy.Answered(everything, http.StatusUnauthorized)).To(BeZero())
		})

		It("takes the new token as soon as the old is refused, however it was saved", func(ctx context.Context) {
			dir, old := GinkgoT().TempDir(), w.user.Token(year).Value
			_, clients := connect(tokensource.File(project(dir, old)), tokensource.Options{}, w.proxy.Config())
			Expect(w.create(ctx, clients)).To(Succeed())
			for _, saved := range []struct{ before, after string }{{"", "\n"}, {"", "\r\n"}, {"\ufeff", "\r\n"}} {
				token := w.user.Token(year).Value
				project(dir, saved.before+token+saved.after)
				cluster.RevokeToken(old)
				Expect(w.create(ctx, clients)).To(Succeed())
				old = token
			}
			Expect(w.proxy.Answered(everything, http.StatusUnauthorized)).To(BeNumerically(">", 0))
		})
	})

	Describe("ServiceAccount", func() {
		mint := testkit.Rule(corev1.Resource("serviceaccounts/token"), "create")

		It("follows the lifetime that the server granted", func(ctx context.Context) {
			account := w.user.ServiceAccount()
			bootstrap := clientFor(newUser(ctx, account.Namespace, mint).Config())
			source := tokensource.ServiceAccount(bootstrap, account, authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(year.Seconds()))})
			before := time.Now()
			creds, clients := connect(source, tokensource.Options{}, cluster.Config())
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))

			status := creds.Status()
			Expect(status.Expiry).To(BeTemporally(">=", before.Add(longestGrant-time.Second)))
			Expect(status.Expiry).To(BeTemporally("<=", time.Now().Add(longestGrant+time.Second)))
			Expect(status.NextFetch).To(BeTemporally("<", status.Expiry))
		})

		It("names the missing right without passing it off as the request's own 403", func(ctx context.Context) {
			source := tokensource.ServiceAccount(clientFor(w.user.Config()), w.user.ServiceAccount(), authenticationv1.TokenRequestSpec{})
			_, clients := connect(source, tokensource.Options{}, cluster.Config())
			err := w.create(ctx, clients)
			Expect(err).To(MatchError(ContainSubstring(`cannot create resource "serviceaccounts/token"`)))
			Expect(err).NotTo(Satisfy(apierrors.IsForbidden))
		})
	})

	Describe("Secret", func() {
		var (
			secret *corev1.Secret
			reader client.Reader
		)
		BeforeEach(func(ctx context.Context) {
			secret = &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "login"},
				Data:       map[string][]byte{"token": []byte(w.user.Token(year).Value + "\n")},
			}
			Expect(cluster.Client().Create(ctx, secret)).To(Succeed())
			reader = clientFor(newUser(ctx, w.namespace, testkit.Rule(corev1.Resource("secrets"), "get")).Config())
		})

		It("follows a rotation", func(ctx context.Context) {
			creds, clients := connect(tokensource.Secret(reader, client.ObjectKeyFromObject(secret), "token"), tokensource.Options{}, w.proxy.Config())
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))
			Expect(creds.Status().NextFetch).To(BeTemporally("<=", time.Now().Add(time.Minute)))

			old, err := creds.Token()
			Expect(err).NotTo(HaveOccurred())
			secret.Data["token"] = []byte(w.user.Token(year).Value)
			Expect(cluster.Client().Update(ctx, secret)).To(Succeed())
			cluster.RevokeToken(old.AccessToken)
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))
			Expect(w.proxy.Answered(everything, http.StatusUnauthorized)).To(Equal(1))
		})

		It("lists the keys when the one asked for is missing", func(ctx context.Context) {
			_, err := tokensource.Secret(reader, client.ObjectKeyFromObject(secret), "bearer").Token(ctx)
			Expect(err).To(MatchError(And(ContainSubstring(`no key "bearer"`), ContainSubstring(`["token"]`))))
		})

		It("stands in for a file in a chain until the file appears", func(ctx context.Context) {
			preferred, err := cluster.NewUser(ctx, "preferred")
			Expect(err).NotTo(HaveOccurred())
			dir := GinkgoT().TempDir()
			chain := tokensource.Chain(tokensource.File(filepath.Join(dir, "token")), tokensource.Secret(reader, client.ObjectKeyFromObject(secret), "token"))
			_, clients := connect(chain, tokensource.Options{Period: 200 * time.Millisecond}, w.proxy.Config())
			Expect(whoAmI(ctx, clients)).To(Equal(w.user.Name()))
			project(dir, preferred.Token(year).Value)
			Eventually(whoAmI).WithArguments(ctx, clients).Should(Equal(preferred.Name()))
		})
	})
})

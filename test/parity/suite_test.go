// Package parity runs the naive operator through each scenario on the stock manager and on Tenure's,
// with the same assertions. A failure on the stock manager means that the scenario asks too much.
package parity

import (
	"context"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/naive"
)

const patience = 30 * time.Second

var (
	cluster *tenuretest.Cluster
	admin   client.WithWatch
	// stockUser has what the built-in election needs, and tenureUser what docs/operations.md lists.
	stockUser, tenureUser *tenuretest.User
)

func TestMain(m *testing.M) { suite.Main(m, "TestParity") }

func TestParity(t *testing.T) {
	ctrl.SetLogger(GinkgoLogr)
	klog.SetLogger(GinkgoLogr)
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	RunSpecs(t, "Parity with the stock manager")
}

var _ = suite.BeforeSuite(tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()}, func(ctx context.Context, shared *tenuretest.Cluster) {
	cluster = shared
	admin = cluster.Client()
	newUser := func(name string, election ...rbacv1.PolicyRule) *tenuretest.User {
		return must(cluster.NewUser(ctx, name, tenuretest.Grant{Rules: naive.Rules()}, tenuretest.Grant{Namespace: metav1.NamespaceDefault, Rules: election}))
	}
	leases := coordinationv1.Resource("leases")
	stockUser = newUser("stock", testkit.Rule(leases, "get", "create", "update"), testkit.Rule(corev1.Resource("events"), "create", "patch"))
	tenureUser = newUser("tenure", testkit.Rule(leases, "get", "list", "watch", "create", "update", "delete"))
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// side is a kind of manager.
type side string

const (
	stock        side = "the stock manager"
	tenure       side = "Tenure with the stock cache"
	withSelector side = "Tenure with nsselector's cache"
)

var (
	everySide   = []side{stock, tenure, withSelector}
	tenureSides = []side{tenure, withSelector}
	// electionSides are for a scenario in which the kind of cache plays no part.
	electionSides = []side{stock, tenure}
)

// on returns a spec that plays a scenario on each of the sides, in a scene of its own. They play at
// once, because a scenario mostly waits. The report names each side that failed, and has the first failure.
func on(sides []side, scenario func(SpecContext, *scene)) func(SpecContext) {
	return func(ctx SpecContext) {
		var playing sync.WaitGroup
		defer playing.Wait()
		for _, side := range sides {
			playing.Go(func() {
				defer GinkgoRecover()
				passed := false
				defer func() {
					if !passed {
						AddReportEntry("Failed on " + string(side))
					}
				}()
				scenario(ctx, newScene(ctx, side))
				passed = true
			})
		}
	}
}

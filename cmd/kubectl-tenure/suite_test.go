package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const lease = "widgets.example.com"

const binaryName = "kubectl-tenure"

var (
	cluster *tenuretest.Cluster
	// binary is a link to the test binary, which is the plugin when it has that name.
	binary string
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == binaryName {
		main()
	}
	klog.SetLogger(GinkgoLogr)
	suite.Main(m, "TestKubectlTenure")
}

func TestKubectlTenure(t *testing.T) {
	ctrl.SetLogger(GinkgoLogr)
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	RunSpecs(t, "kubectl-tenure")
}

var _ = suite.BeforeSuite(tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()}, func(_ context.Context, started *tenuretest.Cluster) {
	cluster, binary = started, filepath.Join(GinkgoT().TempDir(), binaryName)
	Expect(os.Symlink(must(os.Executable()), binary)).To(Succeed())
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// role grants one of the roles that the manual tells people to bind.
func role(name, namespace string) tenuretest.Grant {
	GinkgoHelper()
	for document := range strings.SplitSeq(string(must(os.ReadFile("../../config/components/kubectl/rbac.yaml"))), "---\n") {
		var role rbacv1.ClusterRole
		Expect(yaml.UnmarshalStrict([]byte(document), &role)).To(Succeed())
		if role.Name == name {
			return tenuretest.Grant{Namespace: namespace, Rules: role.Rules}
		}
	}
	Fail("no role is named " + name)
	return tenuretest.Grant{}
}

// shell runs the plugin with one user's kubeconfig.
type shell struct{ home string }

func shellFor(cfg *rest.Config) shell {
	GinkgoHelper()
	s := shell{home: GinkgoT().TempDir()}
	Expect(tenuretest.WriteKubeconfig(filepath.Join(s.home, "config"), cfg)).To(Succeed())
	return s
}

func shellWith(ctx context.Context, grants ...tenuretest.Grant) shell {
	GinkgoHelper()
	return shellFor(must(cluster.NewUser(ctx, "person", grants...)).Config())
}

func (s shell) exec(program string, args ...string) *gexec.Session {
	GinkgoHelper()
	cmd := exec.Command(program, args...)
	cmd.Env = []string{
		"HOME=" + s.home, "KUBECONFIG=" + filepath.Join(s.home, "config"), "PATH=" + s.home,
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
	}
	GinkgoWriter.Printf("\n$ %s %q\n", filepath.Base(program), args)
	session := must(gexec.Start(cmd, GinkgoWriter, GinkgoWriter))
	DeferCleanup(func() { <-session.Kill().Exited })
	return session
}

// start runs the plugin as a process of its own.
func (s shell) start(args ...string) *gexec.Session {
	GinkgoHelper()
	return s.exec(binary, args...)
}

// run expects the plugin to exit with code. It runs the plugin in this process, which saves the start
// of one with the race detector.
func (s shell) run(code exitCode, args ...string) (stdout, stderr string) {
	GinkgoHelper()
	GinkgoWriter.Printf("\n$ %s %q\n", binaryName, args)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var out, errOut strings.Builder
	p := newPlugin(io.MultiWriter(&out, GinkgoWriter), io.MultiWriter(&errOut, GinkgoWriter))
	p.kube.KubeConfig = new(filepath.Join(s.home, "config"))
	Expect(p.execute(ctx, args)).To(Equal(code), errOut.String())
	return out.String(), errOut.String()
}

func finish(session *gexec.Session, code exitCode) (stdout, stderr string) {
	GinkgoHelper()
	Eventually(session.Exited).Should(BeClosed())
	stdout, stderr = string(session.Out.Contents()), string(session.Err.Contents())
	Expect(session.ExitCode()).To(BeEquivalentTo(code), stderr)
	return stdout, stderr
}

// value is parsed JSON. Tests spell out the field names, since scripts depend on those.
type value = map[string]any

func parse(text string) (parsed value) {
	GinkgoHelper()
	Expect(json.Unmarshal([]byte(text), &parsed)).To(Succeed(), text)
	return parsed
}

// has matches a JSON object with at least these fields.
func has(fields value) OmegaMatcher {
	var each []OmegaMatcher
	for key, want := range fields {
		each = append(each, HaveKeyWithValue(key, want))
	}
	return And(each...)
}

// lines returns the lines of a table, with one space between cells.
func lines(text string) (all []string) {
	for line := range strings.Lines(text) {
		all = append(all, strings.Join(strings.Fields(line), " "))
	}
	return all
}

// replica is a real peer with one piece of work.
type replica struct {
	peer              *peering.Peer
	stop              func() error
	working, draining atomic.Bool
	// stubborn keeps the work from returning.
	stubborn atomic.Bool
}

func (r *replica) Restartable() bool { return true }

func (r *replica) Start(ctx context.Context) error {
	r.working.Store(true)
	<-ctx.Done()
	r.draining.Store(true)
	for r.stubborn.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	r.draining.Store(false)
	r.working.Store(false)
	return nil
}

// join returns once the new replica is in that state, and its candidate Lease is stored.
func join(namespace, identity string, priority int32, state peering.State) *replica {
	GinkgoHelper()
	options := testkit.ManagerOptions(testapi.Scheme())
	options.LeaderElection, options.LeaderElectionID, options.LeaderElectionNamespace = true, lease, namespace
	mgr := must(peering.NewManager(cluster.Config(), options, peering.Options{Identity: identity, Priority: priority, LeaseDuration: time.Minute, OnTermEnd: peering.TermEndPause}))
	r := &replica{peer: mgr.Peer()}
	Expect(mgr.Add(r)).To(Succeed())
	r.stop = testkit.Run(mgr)
	DeferCleanup(func() error {
		r.stubborn.Store(false)
		return r.stop()
	})
	Eventually(r.state).Should(Equal(state))
	Eventually(r.working.Load).Should(Equal(state == peering.StateActive))
	Eventually(candidates).WithArguments(namespace).Should(ContainElement(And(HaveField("Identity", identity), HaveField("NotReady", ""))))
	return r
}

func (r *replica) state() peering.State { return r.peer.Status().State }

// joinStock starts a manager with the built-in election, and returns once it leads.
func joinStock(namespace string) {
	GinkgoHelper()
	options := testkit.ManagerOptions(testapi.Scheme())
	options.LeaderElection, options.LeaderElectionID, options.LeaderElectionNamespace = true, lease, namespace
	options.LeaseDuration, options.RenewDeadline = new(time.Minute), new(50*time.Second)
	mgr := must(ctrl.NewManager(cluster.Config(), options))
	DeferCleanup(testkit.Run(mgr))
	Eventually(mgr.Elected()).Should(BeClosed())
}

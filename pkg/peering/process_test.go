package peering_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// childVariable holds the path of a kubeconfig, and makes the test binary an operator.
const childVariable = "TENURE_PEERING_TEST_CHILD"

// runChild prints each change of state and each reconcile.
func runChild() int {
	var opts peering.Options
	flags := flag.NewFlagSet("child", flag.ExitOnError)
	opts.BindFlags(flags)
	flags.BoolVar(&opts.ReleaseOnCancel, "release", false, "")
	_ = flags.Parse(os.Args[1:]) // it exits on an error

	ctx, cancel := context.WithCancel(ctrl.SetupSignalHandler())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it closes when the suite ends, however that does
		cancel()
	}()
	cfg := must(clientcmd.BuildConfigFromFlags("", os.Getenv(childVariable)))
	mgr := must(peering.NewManager(cfg, managerOptions(types.NamespacedName{Namespace: opts.Namespace, Name: opts.Name}), opts))
	must(ctrl.NewControllerManagedBy(mgr).For(&testapi.Widget{}).Build(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
		fmt.Println("reconciled", req.Name)
		return ctrl.Result{}, nil
	})))
	go func() {
		for status := range mgr.Peer().Changes(ctx) {
			fmt.Printf("%s, held by %s\n", status.State, status.Holder)
		}
	}()
	if err := mgr.Start(ctx); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func (a *arena) spawn(name string, priority int) *gexec.Session {
	GinkgoHelper()
	child := a.spawnWith("--peering-identity", name, "--peering-priority", strconv.Itoa(priority), "--peering-lease-duration", shortLease.String(),
		"--peering-on-term-end=pause", "--peering-renew-deadline=3s", "--peering-renew-interval=200ms")
	Eventually(child).Should(gbytes.Say("Active"))
	return child
}

func (a *arena) spawnWith(args ...string) *gexec.Session {
	GinkgoHelper()
	kubeconfig := filepath.Join(GinkgoT().TempDir(), "kubeconfig")
	Expect(tenuretest.WriteKubeconfig(kubeconfig, a.user.Config())).To(Succeed())
	cmd := exec.Command(must(os.Executable()), append(args, "--peering-name", a.key.Name, "--peering-namespace", a.key.Namespace)...)
	cmd.Env = append(os.Environ(), childVariable+"="+kubeconfig)
	must(cmd.StdinPipe())
	child := must(gexec.Start(cmd, GinkgoWriter, GinkgoWriter))
	DeferCleanup(func() { Eventually(child.Kill()).Should(gexec.Exit()) })
	return child
}

var _ = Describe("A real process", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) { a = newArena(ctx) })

	It("starts nothing when it wakes from SIGSTOP, leaves its rival's lock alone, and hands over on SIGTERM", func(ctx SpecContext) {
		child := a.spawn("sleeper", 0)
		rival := a.standBy("rival")

		child.Signal(syscall.SIGSTOP)
		Eventually(rival.Active).Should(BeTrue())
		a.createWidget(ctx, "while-asleep")
		Eventually(rival.reconciled).Should(HaveKey("while-asleep"))

		child.Signal(syscall.SIGCONT)
		Eventually(child).Should(gbytes.Say("Standby, held by rival"))
		Consistently(func() string { return string(child.Out.Contents()) }).ShouldNot(ContainSubstring("reconciled"))
		Expect(a.holder()).To(Equal("rival"))
		Expect(rival.endCauses()).To(BeEmpty())

		Expect(rival.stop()).To(Succeed())
		Eventually(child).Should(gbytes.Say("reconciled while-asleep"))
		Eventually(child.Terminate()).Should(gexec.Exit(0))
		Expect(a.holder()).To(BeEmpty())
	})

	It("is succeeded at expiry after SIGKILL, although it had the highest priority, and its record is removed", func() {
		child := a.spawn("best", 10)
		// Its own lease is long, so it would wait out the spec if it gave way to the dead candidate.
		next := a.standBy("next")
		Eventually(next.Status).Should(HaveField("OutrankedBy", "best"))

		Eventually(child.Kill()).Should(gexec.Exit())
		lastRenewal := a.lock().Spec.RenewTime.Time
		Eventually(next.Active).Should(BeTrue())
		Expect(a.lock().Spec.AcquireTime.Sub(lastRenewal)).To(BeNumerically(">=", shortLease))
		Eventually(a.candidates).Should(ConsistOf("next"))
	})
})

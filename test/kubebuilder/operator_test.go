package kubebuilder_test

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	coordinationv1 "k8s.io/api/coordination/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// replica is how to run a process of a project's operator, as the ServiceAccount of its manifests.
type replica struct {
	name           string
	watchNamespace string
	// tokenFile takes the credentials out of the kubeconfig, and gives them in --token-file.
	tokenFile bool
	flags     []string
}

var probeAddress = regexp.MustCompile(`"name": "health probe", "addr": "(127\.0\.0\.1:\d+)"`)

// start returns once the replica is ready and live.
func (p *project) start(r replica) *gexec.Session {
	GinkgoHelper()
	dir := GinkgoT().TempDir()
	kubeconfig, token := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "token")
	config := cluster.UserFor(p.account).Config()
	args := append([]string{"--kubeconfig", kubeconfig, "--health-probe-bind-address=127.0.0.1:0", "--webhook-port=-1"}, r.flags...)
	if r.tokenFile {
		Expect(os.WriteFile(token, []byte(config.BearerToken), 0o600)).To(Succeed())
		config, args = rest.AnonymousClientConfig(config), append(args, "--token-file", token)
	}
	Expect(tenuretest.WriteKubeconfig(kubeconfig, config)).To(Succeed())

	command := exec.Command(p.operator, args...)
	command.Env = []string{"REPLICA=" + r.name, "WATCH_NAMESPACE=" + r.watchNamespace}
	session, err := gexec.Start(command, nil, nil)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() {
		Eventually(session.Kill()).Should(gexec.Exit())
		if CurrentSpecReport().Failed() {
			GinkgoWriter.Printf("Log of %s:\n%s\n", r.name, session.Err.Contents())
		}
	})

	Eventually(func(g Gomega) {
		address := probeAddress.FindSubmatch(session.Err.Contents())
		g.Expect(address).NotTo(BeNil())
		for _, probe := range []string{"/readyz", "/healthz"} {
			response, err := http.Get("http://" + string(address[1]) + probe)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(response.Body.Close()).To(Succeed())
			g.Expect(response.StatusCode).To(Equal(http.StatusOK))
		}
	}).Should(Succeed())
	return session
}

type widget struct{ *unstructured.Unstructured }

func (p *project) createWidget(ctx context.Context, namespace, name string) widget {
	GinkgoHelper()
	obj := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": p.group() + "/" + p.version,
		"kind":       "Widget",
		"metadata":   map[string]any{"namespace": namespace, "name": name},
		"spec":       map[string]any{},
	}}
	Eventually(cluster.Client().Create).WithArguments(ctx, obj).Should(Succeed()) // discovery lags behind a new CRD
	DeferCleanup(func(ctx context.Context) error { return cluster.Client().Delete(ctx, obj) })
	return widget{obj}
}

// lastTick returns empty strings if there has been none.
func (w widget) lastTick(ctx context.Context) (replica, at string) {
	GinkgoHelper()
	Expect(cluster.Client().Get(ctx, client.ObjectKeyFromObject(w), w.Unstructured)).To(Succeed())
	conditions, _, err := unstructured.NestedSlice(w.Object, "status", "conditions")
	Expect(err).NotTo(HaveOccurred())
	if len(conditions) == 0 {
		return "", ""
	}
	condition := conditions[0].(map[string]any)
	return condition["reason"].(string), condition["message"].(string)
}

func (w widget) expectTicksFrom(ctx context.Context, name string) {
	GinkgoHelper()
	ticks := map[string]bool{}
	Eventually(func() map[string]bool {
		if replica, at := w.lastTick(ctx); replica == name {
			ticks[at] = true
		}
		return ticks
	}).Should(HaveLen(3))
}

func (w widget) expectNoTick(ctx context.Context) {
	GinkgoHelper()
	replica, _ := w.lastTick(ctx)
	Expect(replica).To(BeEmpty())
}

// holder returns who holds the Lease that the scaffold's LeaderElectionID names.
func (p *project) holder(ctx context.Context) (string, error) {
	id := regexp.MustCompile(`LeaderElectionID: +"(.*)"`).FindStringSubmatch(p.files()[p.main])[1]
	var lease coordinationv1.Lease
	err := cluster.Client().Get(ctx, types.NamespacedName{Namespace: p.namespace(), Name: id}, &lease)
	return ptr.Deref(lease.Spec.HolderIdentity, ""), err
}

func expectEventOn(ctx context.Context, namespace, kind string) {
	GinkgoHelper()
	Eventually(func() ([]eventsv1.Event, error) {
		var events eventsv1.EventList
		err := cluster.Client().List(ctx, &events, client.InNamespace(namespace))
		return events.Items, err
	}).Should(ContainElement(HaveField("Regarding.Kind", kind)))
}

// expectHandOvers has a replica of higher priority come and go, and follows the work on w.
func (p *project) expectHandOvers(ctx context.Context, w widget, common replica) {
	GinkgoHelper()
	peer := func(name, priority string, flags ...string) *gexec.Session {
		r := common
		r.name, r.tokenFile, r.flags = name, name == "High", append(flags, r.flags...)
		r.flags = append([]string{"--leader-elect", "--peering-namespace", p.namespace(), "--peering-identity", name, "--peering-priority", priority}, r.flags...)
		return p.start(r)
	}
	expectActive := func(name string) {
		GinkgoHelper()
		Eventually(p.holder).WithArguments(ctx).Should(Equal(name))
		w.expectTicksFrom(ctx, name)
	}
	first := peer("First", "0")
	expectActive("First")
	low := peer("Low", "1", "--peering-on-term-end=pause")
	Eventually(first).Should(gexec.Exit(1), "without that flag, the end of a term stops the process")
	expectActive("Low")
	high := peer("High", "2")
	expectActive("High")
	Eventually(high.Terminate()).Should(gexec.Exit(0))
	expectActive("Low")
	Expect(low).NotTo(gexec.Exit())
	expectEventOn(ctx, p.namespace(), "Lease")
}

package e2e

import (
	"net/http"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = Describe("A Rotation", func() {
	var (
		namespace string
		replica   *rig.Replica
	)
	start := func(name string, args ...string) *rig.Replica {
		return startReplica(namespace, name, append(args, "--namespaces="+namespace)...)
	}
	BeforeEach(func(ctx SpecContext) {
		namespace = must(stage.Cluster.NewNamespace(ctx, "rotation", nil))
		replica = start("first")
	})

	It("keeps the previous value beside each new one, and leaves other keys alone", func(ctx SpecContext) {
		rotation := createRotating(ctx, namespace, "r", time.Hour)
		first := must(secretOf(ctx, rotation))
		Expect(first.Data).To(And(HaveLen(1), HaveKeyWithValue(v1alpha1.CurrentKey, HaveLen(26))))
		Expect(rotation.Status.Rotations).To(BeEquivalentTo(1))
		Expect(rotation.Status.LastRotationTime.Time).To(BeTemporally("~", first.CreationTimestamp.Time, 10*time.Second))
		Expect(rotation.Status.NextRotationTime.Time).To(BeTemporally("==", rotation.CreationTimestamp.Add(time.Hour)))

		By("dating the Secret back, so that the next run finds it due")
		secret := first.DeepCopy()
		Expect(stage.Edit(ctx, secret, func() {
			secret.Data["user"] = []byte("admin")
			secret.Annotations[v1alpha1.RotatedAtAnnotation] = "not a time"
		})).To(Succeed())
		Expect(stage.Edit(ctx, rotation, func() { rotation.Spec.Interval.Duration = 2 * time.Hour })).To(Succeed())
		Expect(stage.WaitForRotations(ctx, rotation, 2)).To(Succeed())
		Expect(must(secretOf(ctx, rotation)).Data).To(And(
			HaveKeyWithValue(v1alpha1.PreviousKey, first.Data[v1alpha1.CurrentKey]),
			HaveKeyWithValue(v1alpha1.CurrentKey, Not(Equal(first.Data[v1alpha1.CurrentKey]))),
			HaveKeyWithValue("user", []byte("admin")),
		))
	})

	It("fills the samples at once, follows their time zone and shows them in kubectl", func(ctx SpecContext) {
		must(stage.Kubectl(ctx, "apply", "-n", namespace, "-k", filepath.Join(must(rig.Root()), "config", "samples")))
		daily := &v1alpha1.Rotation{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "database-password"}}
		expectReason(ctx, daily, "Rotating")
		Expect(currentValue(ctx, daily)).NotTo(BeEmpty())
		next := daily.Status.NextRotationTime.In(must(time.LoadLocation("Europe/Berlin")))
		Expect(next.Format("15:04")).To(BeElementOf("02:30", "03:30"), "03:30 is for the night that has no 02:30")
		Expect(stage.Kubectl(ctx, "get", "rotation", "-n", namespace, daily.Name)).
			To(MatchRegexp(`NAME +READY +REASON +ROTATIONS +LAST +NEXT +AGE\ndatabase-password +True +Rotating +\d+ `))
	})

	It("refills a Secret that is deleted or emptied, and keeps counting", func(ctx SpecContext) {
		rotation := createRotating(ctx, namespace, "r", time.Hour)
		secret := rig.SecretOf(rotation)
		Expect(stage.Client.Delete(ctx, secret)).To(Succeed())
		Expect(stage.WaitForRotations(ctx, rotation, 2)).To(Succeed())
		Expect(stage.Edit(ctx, secret, func() { secret.Data = nil })).To(Succeed())
		Expect(stage.WaitForRotations(ctx, rotation, 3)).To(Succeed())
		Expect(currentValue(ctx, rotation)).NotTo(BeEmpty())
	})

	It("rests while suspended", func(ctx SpecContext) {
		rotation := createRotating(ctx, namespace, "r", time.Second)
		Expect(stage.Edit(ctx, rotation, func() { rotation.Spec.Suspend = true })).To(Succeed())
		expectReason(ctx, rotation, "Suspended")
		Expect(rotation.Status.NextRotationTime).To(BeNil())
		value := must(currentValue(ctx, rotation))
		letTimePass(ctx, namespace)
		Expect(currentValue(ctx, rotation)).To(Equal(value))

		Expect(stage.Edit(ctx, rotation, func() { rotation.Spec.Suspend = false })).To(Succeed())
		expectReason(ctx, rotation, "Rotating")
		Expect(currentValue(ctx, rotation)).NotTo(Equal(value))
	})

	It("rests while paused, and rotates once for a request even if the timer's record is lost", func(ctx SpecContext) {
		rotation := createRotating(ctx, namespace, "r", time.Second)
		annotate := func(annotation string) {
			must(stage.Kubectl(ctx, "annotate", "--overwrite", "-n", namespace, "rotation/r", annotation))
		}
		record := func() string {
			Expect(stage.Get(ctx, rotation)).To(Succeed())
			return rotation.Annotations["handled.tenure.dev/rotation"]
		}
		annotate("tenure.dev/paused=true")
		letTimePass(ctx, namespace)
		before := must(currentValue(ctx, rotation))
		letTimePass(ctx, namespace)
		Expect(currentValue(ctx, rotation)).To(Equal(before))

		By("asking while no slot is due")
		Expect(stage.Edit(ctx, rotation, func() { rotation.Spec.Interval.Duration = time.Hour })).To(Succeed())
		refusal := replica.Proxy.Fail(tenuretest.Match{Verbs: []string{"patch"}, Path: "/rotations/r"}, http.StatusServiceUnavailable)
		annotate("tenure.dev/run-now=1")
		Eventually(currentValue).WithArguments(ctx, rotation).ShouldNot(Equal(before))
		Eventually(refusal.Hits).ShouldNot(BeZero())
		replica.Kill()
		Expect(record()).To(BeEmpty())
		startReplica(namespace+"-next", "second", "--namespaces="+namespace)
		Eventually(record).Should(ContainSubstring(`"Succeeded"`))
		Expect(must(secretOf(ctx, rotation)).Data).To(HaveKeyWithValue(v1alpha1.PreviousKey, []byte(before)))

		By("asking while it is suspended")
		value := must(currentValue(ctx, rotation))
		Expect(stage.Edit(ctx, rotation, func() { rotation.Spec.Suspend = true })).To(Succeed())
		annotate("tenure.dev/run-now=2")
		Eventually(record).Should(And(ContainSubstring(`"Failed"`), ContainSubstring("spec.suspend")))
		Expect(currentValue(ctx, rotation)).To(Equal(value))
	})

	DescribeTable("reports a schedule that the server cannot check, until it is mended", func(ctx SpecContext, schedule, zone, field string) {
		rotation := &v1alpha1.Rotation{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "r"}, Spec: v1alpha1.RotationSpec{Schedule: schedule, TimeZone: zone}}
		Expect(stage.Client.Create(ctx, rotation)).To(Succeed())
		Expect(expectReason(ctx, rotation, "InvalidSchedule").Message).To(HavePrefix(field))
		Expect(stage.Edit(ctx, rotation, func() { rotation.Spec = v1alpha1.RotationSpec{Schedule: "@daily"} })).To(Succeed())
		expectReason(ctx, rotation, "Rotating")
	},
		Entry("30 February", "0 0 30 2 *", "", "spec.schedule"),
		Entry("an unknown zone", "@daily", "Europe/Atlantis", "spec.timeZone"),
	)

	It("never touches a Secret that it does not own, and takes the name once that is gone", func(ctx SpecContext) {
		rotation := rig.Every(namespace, "taken", time.Second)
		foreign := rig.SecretOf(rotation)
		foreign.Labels = map[string]string{v1alpha1.OwnerLabel: "another-rotation"}
		Expect(stage.Client.Create(ctx, foreign)).To(Succeed())
		deleted := rotation.DeepCopy()
		Expect(stage.Client.Create(ctx, deleted)).To(Succeed())
		expectReason(ctx, deleted, "SecretNotOwned")
		Expect(stage.Client.Delete(ctx, deleted)).To(Succeed())
		Expect(stage.WaitUntilGone(ctx, deleted)).To(Succeed())
		Expect(secretOf(ctx, rotation)).To(Equal(foreign))
		Expect(replica.Proxy.Count(tenuretest.Match{Path: "/secrets", Verbs: []string{"create", "update", "patch", "delete"}})).To(BeZero())

		Expect(stage.Client.Create(ctx, rotation)).To(Succeed())
		expectReason(ctx, rotation, "SecretNotOwned")
		Expect(stage.Client.Delete(ctx, foreign)).To(Succeed())
		expectReason(ctx, rotation, "Rotating")
	})

	It("deletes its Secret by default, even when the garbage collector is told not to", func(ctx SpecContext) {
		rotation := createRotating(ctx, namespace, "r", time.Hour)
		Expect(metav1.IsControlledBy(must(secretOf(ctx, rotation)), rotation)).To(BeTrue())
		Expect(stage.Client.Delete(ctx, rotation, client.PropagationPolicy(metav1.DeletePropagationOrphan))).To(Succeed())
		Expect(stage.WaitUntilGone(ctx, rotation)).To(Succeed())
		Expect(stage.Get(ctx, rig.SecretOf(rotation))).To(MatchError(ContainSubstring("not found")))
	})

	It("retains its Secret if told to, even in a foreground deletion", func(ctx SpecContext) {
		rotation := createRotating(ctx, namespace, "r", time.Hour)
		value := must(currentValue(ctx, rotation))
		Expect(stage.Edit(ctx, rotation, func() { rotation.Spec.DeletionPolicy = v1alpha1.DeletionPolicyRetain })).To(Succeed())
		expectReason(ctx, rotation, "Rotating")
		Expect(stage.Client.Delete(ctx, rotation, client.PropagationPolicy(metav1.DeletePropagationForeground))).To(Succeed())
		Expect(stage.WaitUntilGone(ctx, rotation)).To(Succeed())
		Expect(secretOf(ctx, rotation)).To(And(HaveField("Labels", BeEmpty()), HaveField("OwnerReferences", BeEmpty())))
		Expect(currentValue(ctx, rotation)).To(Equal(value))
	})

	It("is not rotated again by a restart or a hand-over, even if its status was never written", func(ctx SpecContext) {
		fault := replica.Proxy.Fail(tenuretest.Match{Path: "/status"}, http.StatusServiceUnavailable)
		rotation := rig.Every(namespace, "r", time.Hour)
		Expect(stage.Client.Create(ctx, rotation)).To(Succeed())
		Eventually(fault.Hits).ShouldNot(BeZero())
		value := must(currentValue(ctx, rotation))
		Expect(replica.Terminate()).To(Succeed())
		Expect(stage.Get(ctx, rotation)).To(Succeed())
		Expect(rotation.Status).To(BeZero())

		start("restarted")
		expectReason(ctx, rotation, "Rotating")
		higher := start("higher", "--peering-priority=1")
		Eventually(higher.Log.Find).WithArguments(rig.Reconcile, rotation.UID).ShouldNot(BeEmpty())
		letTimePass(ctx, namespace)
		Expect(currentValue(ctx, rotation)).To(Equal(value))
		Expect(stage.Get(ctx, rotation)).To(Succeed())
		Expect(rotation.Status.Rotations).To(BeEquivalentTo(1))
	})
})

var _ = Describe("An operator with no namespace flags and no election", func() {
	It("serves the whole cluster", func(ctx SpecContext) {
		namespace := must(stage.Cluster.NewNamespace(ctx, "everywhere", nil))
		replica := startReplica(namespace, "alone", "--leader-elect=false")
		createRotating(ctx, namespace, "r", time.Hour)
		isForTheTimer := Or(HaveField("Path", ContainSubstring("-timer-rotation-")), HaveField("Verb", "create"), HaveField("Verb", "watch"))
		Expect(replica.Proxy.Requests(tenuretest.Match{Path: "/leases"})).To(HaveEach(isForTheTimer))
		Expect(replica.Proxy.Count(tenuretest.Match{Verbs: []string{"create"}, Path: "/leases"})).To(BeNumerically("<=", 1))
	})
})

var _ = DescribeTable("The API server refuses a Rotation with", func(ctx SpecContext, spec, message string) {
	rotation := &unstructured.Unstructured{}
	Expect(yaml.Unmarshal([]byte("{apiVersion: tenure.dev/v1alpha1, kind: Rotation, metadata: {name: r, namespace: default}, spec: "+spec+"}"), rotation)).To(Succeed())
	Expect(stage.Client.Create(ctx, rotation, client.DryRunAll)).To(MatchError(ContainSubstring(message)))
},
	Entry("no schedule", `{}`, "set either interval or schedule"),
	Entry("two schedules", `{interval: 1h, schedule: "@daily"}`, "and not both"),
	Entry("a zone for an interval", `{interval: 1h, timeZone: UTC}`, "timeZone applies only to schedule"),
	Entry("a zero interval", `{interval: 0s}`, "at least 1s"),
	Entry("a negative interval", `{interval: -1h}`, "at least 1s"),
	Entry("an interval in days", `{interval: 7d}`, "such as 90s or 24h"),
	Entry("an interval that overflows", `{interval: 99999999999h}`, "spec.interval"),
	Entry("a zone inside the schedule", `{schedule: "TZ=UTC 0 0 * * *"}`, "put the time zone in timeZone"),
	Entry("an interval inside the schedule", `{schedule: "@Every 1h"}`, "use interval"),
	Entry("the operator's own zone", `{schedule: "@daily", timeZone: Local}`, "IANA name"),
	Entry("an unknown policy", `{interval: 1h, deletionPolicy: Keep}`, `supported values: "Delete", "Retain"`),
)

package await_test

import (
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
)

// expectVerdicts tests each state, given as the inside of a YAML object at generation 2, as a T and
// as unstructured. A verdict is "done", "waiting" or the text of an ErrFailed.
func expectVerdicts[T client.Object](
	t *testing.T, kind T, typed func(T) await.Condition[T],
	generic func(*unstructured.Unstructured) await.Condition[*unstructured.Unstructured], verdicts map[string]string,
) {
	g := NewWithT(t)
	verdict := func(done bool, err error) string {
		if err != nil {
			g.Expect(err).To(MatchError(await.ErrFailed))
			return err.Error()
		}
		return map[bool]string{true: "done", false: "waiting"}[done]
	}
	for state, want := range verdicts {
		data := []byte("{metadata: {generation: 2}, " + state + "}")
		obj, content := kinds.Empty(kind), &unstructured.Unstructured{}
		g.Expect(yaml.Unmarshal(data, obj)).To(Succeed())
		g.Expect(yaml.Unmarshal(data, &content.Object)).To(Succeed())
		content.SetGroupVersionKind(must(apiutil.GVKForObject(kind, scheme)))
		g.Expect(verdict(typed(kind)(obj))).To(Equal(want), "typed: %s", state)
		g.Expect(verdict(generic(nil)(content))).To(Equal(want), "unstructured: %s", state)
	}
}

func ready[T client.Object](obj T) await.Condition[T] {
	return await.HasCondition(obj, "Ready", metav1.ConditionTrue)
}

func TestHasCondition(t *testing.T) {
	expectVerdicts(t, &testapi.Widget{}, ready, ready, map[string]string{
		``: "waiting",
		`status: {conditions: [{type: Other, status: "True"}]}`:                                               "waiting",
		`status: {conditions: [{type: Ready, status: "False"}]}`:                                              "waiting",
		`status: {conditions: [{type: Ready, status: "True"}]}`:                                               "done",
		`status: {conditions: [{type: Ready, status: "True", observedGeneration: 1}]}`:                        "waiting",
		`status: {conditions: [{type: Ready, status: "True", observedGeneration: 2}]}`:                        "done",
		`status: {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}`:                        "waiting",
		`status: {observedGeneration: 2, conditions: [{type: Ready, status: "True"}]}`:                        "done",
		`status: {observedGeneration: 2, conditions: [{type: Ready, status: "True", observedGeneration: 1}]}`: "waiting",
	})
	g, partial := NewWithT(t), &metav1.PartialObjectMetadata{}
	g.Expect(ready(partial)(partial)).Error().To(MatchError(ContainSubstring("metadata-only")))
	odd := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"conditions": []any{"Ready", nil}}}}
	g.Expect(ready(odd)(odd)).To(BeFalse())
}

func TestPodConditions(t *testing.T) {
	expectVerdicts(t, &corev1.Pod{}, await.PodFinished, await.PodFinished, map[string]string{
		`status: {phase: Running}`: "waiting", `status: {phase: Succeeded}`: "done", `status: {phase: Failed}`: "done",
	})
	expectVerdicts(t, &corev1.Pod{}, await.PodSucceeded, await.PodSucceeded, map[string]string{
		`status: {phase: Running}`: "waiting", `status: {phase: Succeeded}`: "done",
		`status: {phase: Failed, reason: Evicted, message: "no\nroom"}`:                                                 `the object failed: Evicted: no\nroom`,
		`status: {phase: Failed, containerStatuses: [{name: main, state: {terminated: {exitCode: 3, reason: Error}}}]}`: "the object failed: Error: container main exited with code 3",
	})
	widget := unstructuredObject(testapi.GroupVersion.WithKind("Widget")).(*unstructured.Unstructured)
	NewWithT(t).Expect(await.PodFinished(widget)(widget)).Error().To(MatchError(ContainSubstring("for a Pod of v1, not a Widget")))
}

func TestJobFinished(t *testing.T) {
	expectVerdicts(t, &batchv1.Job{}, await.JobFinished, await.JobFinished, map[string]string{
		`status: {failed: 2}`: "waiting",
		`status: {conditions: [{type: SuccessCriteriaMet, status: "True"}]}`:                   "waiting",
		`status: {conditions: [{type: Failed, status: "False"}]}`:                              "waiting",
		`status: {conditions: [{type: Complete, status: "True"}]}`:                             "done",
		`status: {conditions: [{type: Failed, status: "True", reason: BackoffLimitExceeded}]}`: "the object failed: BackoffLimitExceeded",
	})
}

func TestDeploymentRolledOut(t *testing.T) {
	const stuck = `conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}]`
	expectVerdicts(t, &appsv1.Deployment{}, await.DeploymentRolledOut, await.DeploymentRolledOut, map[string]string{
		`status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1}`:                      "done",
		`status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1}`:                      "waiting",
		`status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 2}`:                      "waiting",
		`status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1}`:                                            "waiting",
		`spec: {replicas: 2}, status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 2}`: "waiting",
		`spec: {replicas: 0}, status: {observedGeneration: 2}`:                                                        "done",
		`status: {observedGeneration: 1, ` + stuck + `}`:                                                              "waiting",
		`status: {observedGeneration: 2, ` + stuck + `}`:                                                              "the object failed: ProgressDeadlineExceeded",
	})
}

func TestADeploymentWaitsForItsTerminatingPods(t *testing.T) {
	const complete = `observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1`
	expectVerdicts(t, &appsv1.Deployment{}, await.DeploymentRolledOut, await.DeploymentRolledOut, map[string]string{
		`status: {terminatingReplicas: 1, ` + complete + `}`: "waiting",
		`status: {terminatingReplicas: 0, ` + complete + `}`: "done",
	})
}

func TestAnObjectThatIsBeingDeletedIsNotUsable(t *testing.T) {
	g := NewWithT(t)
	obj := atGeneration2(`apiVersion: apps/v1, spec: {replicas: 0}, status: {observedGeneration: 2,
		conditions: [{type: Available, status: "True"}, {type: Complete, status: "True"}, {type: Ready, status: "False"}]}`)
	for kind, condition := range map[string]await.Condition[*unstructured.Unstructured]{
		"Deployment": await.DeploymentRolledOut(obj), "StatefulSet": await.StatefulSetRolledOut(obj),
		"DaemonSet": await.DaemonSetRolledOut(obj), "Widget": await.HasCondition(obj, "available", "true"),
	} {
		obj.SetKind(kind)
		obj.SetDeletionTimestamp(nil)
		g.Expect(condition(obj)).To(BeTrue(), kind)
		obj.SetDeletionTimestamp(new(metav1.Now()))
		g.Expect(condition(obj)).To(BeFalse(), kind)
	}
	g.Expect(await.HasCondition(obj, "Complete", metav1.ConditionTrue)(obj)).To(BeTrue())
	g.Expect(await.HasCondition(obj, "Ready", metav1.ConditionFalse)(obj)).To(BeTrue())
}

func TestCRDEstablished(t *testing.T) {
	const taken = `{type: NamesAccepted, status: "False", reason: KindConflict}`
	expectVerdicts(t, &apiextensionsv1.CustomResourceDefinition{}, await.CRDEstablished, await.CRDEstablished, map[string]string{
		`status: {conditions: [{type: Established, status: "False"}]}`:                "waiting",
		`status: {conditions: [` + taken + `, {type: Established, status: "True"}]}`:  "done",
		`status: {conditions: [` + taken + `, {type: Established, status: "False"}]}`: "the object failed: KindConflict",
	})
}

func TestCombinedConditions(t *testing.T) {
	g, broken := NewWithT(t), errors.New("broken")
	fixed := func(done bool, err error) await.Condition[*testapi.Widget] {
		return func(*testapi.Widget) (bool, error) { return done, err }
	}
	yes, no, fails := fixed(true, nil), fixed(false, nil), fixed(true, broken)
	g.Expect(await.AllOf(yes, yes)(nil)).To(BeTrue())
	g.Expect(await.AllOf(no, yes)(nil)).To(BeFalse())
	g.Expect(await.AllOf(no, fails)(nil)).Error().To(MatchError(broken))
	g.Expect(await.AnyOf(no, yes, fails)(nil)).To(BeTrue())
	g.Expect(await.AnyOf(no, no)(nil)).To(BeFalse())
	g.Expect(await.AnyOf(no, fails, yes)(nil)).Error().To(MatchError(broken))
}

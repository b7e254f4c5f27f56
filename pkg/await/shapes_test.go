package await_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/tenure-operator/tenure/pkg/await"
)

// atGeneration2 parses the inside of a YAML object.
func atGeneration2(fields string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{metadata: {namespace: ns, generation: 2}, "+fields+"}"), &obj.Object); err != nil {
		panic(err)
	}
	return obj
}

func TestHasConditionReadsEveryFormOfGeneration(t *testing.T) {
	for _, c := range []struct {
		observed any
		current  bool
	}{
		{"1", false}, {"2", true}, {"10", true}, // Argo Rollouts
		{"7d9c6f8b5", true}, {"1e5", true}, {"99999999999999999999", true}, // its hashes, which have no order
		{1.0, false}, {2.0, true}, {"1.0", false},
		{1, false}, {int32(1), false}, {uint64(1), false}, {json.Number("1"), false},
		{int64(-1), false}, // Flux, before the first reconcile
		{nil, true}, {"", true}, {int64(0), true},
	} {
		for _, place := range []string{"status", "condition"} {
			condition := map[string]any{"type": "Ready", "status": "True"}
			status := map[string]any{"conditions": []any{condition}}
			map[string]map[string]any{"status": status, "condition": condition}[place]["observedGeneration"] = c.observed
			obj := atGeneration2("")
			obj.Object["status"] = status
			if done, err := ready(obj)(obj); done != c.current || err != nil {
				t.Errorf("with %#v in the %s: got %t, %v", c.observed, place, done, err)
			}
		}
	}
}

func TestHasConditionReadsEveryFormOfConditions(t *testing.T) {
	const (
		yes, no, stale = `{type: Ready, status: "True"}`, `{type: Ready, status: "False"}`, `{type: Ready, status: "True", observedGeneration: 1}`
		earlier, later = `lastTransitionTime: "2026-01-01T10:00:00+02:00"`, `lastTransitionTime: "2026-01-01T09:00:00Z"`
		twoParents     = `spec: {parentRefs: [{name: a}, {name: b, namespace: other}]}, `
		a, b           = `parentRef: {name: a, namespace: ns}`, `parentRef: {name: b, namespace: other}`
	)
	for state, want := range map[string]bool{
		`status: null`: false, `status: Ready`: false, `status: {conditions: null}`: false,
		`status: {conditions: [{type: Ready, status: true}]}`:               true,
		`status: {conditions: [{type: Ready, status: false}]}`:              false,
		`status: {conditions: [{type: Ready, status: "true"}]}`:             true,
		`status: {conditions: [{type: Ready, status: null}]}`:               false,
		`status: {conditions: [{type: ready, status: "TRUE"}]}`:             true,
		`status: {conditions: [` + no + `, {type: ready, status: "True"}]}`: false,

		`status: {conditions: {Ready: {status: "True"}}}`:                        true,
		`status: {conditions: {Ready: {status: "True", observedGeneration: 1}}}`: false,
		`status: {conditions: {Ready: true, Synced: false}}`:                     true,
		`status: {conditions: {Ready: "False", Synced: "True"}}`:                 false,
		`status: {observedGeneration: "1", conditions: {Ready: "True"}}`:         false,

		`status: {conditions: [` + yes + `, ` + no + `]}`:                                                                       false,
		`status: {conditions: [` + no + `, ` + yes + `]}`:                                                                       true,
		`status: {conditions: [{type: Ready, status: "False", ` + later + `}, {type: Ready, status: "True", ` + earlier + `}]}`: false,
		`status: {conditions: [{type: Ready, status: "True", observedGeneration: 2}, ` + stale + `]}`:                           true,

		twoParents + `status: {parents: []}`:                                                                                                             false,
		twoParents + `status: {parents: [{` + a + `, conditions: [` + yes + `]}]}`:                                                                       false,
		twoParents + `status: {parents: [{` + a + `, conditions: [` + yes + `]}, {` + b + `}]}`:                                                          false,
		twoParents + `status: {parents: [{` + a + `, conditions: [` + yes + `]}, {` + b + `, conditions: [` + stale + `]}]}`:                             false,
		twoParents + `status: {parents: [{` + a + `, conditions: [` + yes + `]}, {` + b + `, conditions: [` + yes + `]}]}`:                               true,
		`spec: {parentRefs: [{name: a}]}, status: {parents: [{` + a + `, conditions: [` + yes + `]}, {` + b + `, conditions: [` + stale + `]}]}`:         true,
		`spec: {parentRefs: [{name: a, sectionName: https}]}, status: {parents: [{parentRef: {name: a, sectionName: http}, conditions: [` + yes + `]}]}`: false,
		`status: {ancestors: [{conditions: [` + yes + `]}]}`:                                                                                             true,
		`status: {ancestors: [{conditions: [` + yes + `]}, {conditions: [` + no + `]}]}`:                                                                 false,
	} {
		obj := atGeneration2(state)
		if done, err := ready(obj)(obj); done != want || err != nil {
			t.Errorf("%s: got %t, %v", state, done, err)
		}
	}
	obj := atGeneration2(`status: {conditions: [{type: Ready, status: false}]}`)
	NewWithT(t).Expect(await.HasCondition(obj, "Ready", metav1.ConditionFalse)(obj)).To(BeTrue())
}

func TestHasConditionTellsParentsApart(t *testing.T) {
	const twoPorts = `{name: a, port: 80}, {name: a, port: 443}`
	for _, c := range []struct {
		wanted   string
		reported []string
		done     bool
	}{
		{twoPorts, []string{`port: 80`}, false},
		{twoPorts, []string{`port: 80`, `port: 8080`}, false},
		{twoPorts, []string{`port: 443`, `port: 80`}, true},
		{twoPorts, []string{``}, false},
		{twoPorts, []string{``, ``}, true},
		{`{name: a}`, []string{`port: 80`}, true},
		{`{name: a, group: networking.istio.io}`, []string{`group: gateway.networking.k8s.io`}, false},
	} {
		var parents string
		for _, fields := range c.reported {
			parents += `{parentRef: {name: a, ` + fields + `}, conditions: [{type: Ready, status: "True"}]},`
		}
		obj := atGeneration2(`spec: {parentRefs: [` + c.wanted + `]}, status: {parents: [` + parents + `]}`)
		NewWithT(t).Expect(ready(obj)(obj)).To(Equal(c.done), "%+v", c)
	}
}

func TestCRDEstablishedIgnoresOutdatedConditions(t *testing.T) {
	const taken = `{type: NamesAccepted, status: "False", reason: KindConflict, message: '"Widget" is already in use'`
	expectVerdicts(t, &apiextensionsv1.CustomResourceDefinition{}, await.CRDEstablished, await.CRDEstablished, map[string]string{
		`spec: {names: {kind: Widget}}, status: {conditions: [` + taken + `}]}`: `the object failed: KindConflict: \"Widget\" is already in use`,
		`spec: {names: {kind: Gizmo}}, status: {conditions: [` + taken + `}]}`:  "waiting",
	})
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}
	crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue}}
	NewWithT(t).Expect(await.CRDEstablished(crd)(crd)).To(BeFalse(), "it is being deleted")
}

// timedOutDeployment timed out at the given time. The others are those of the last writes of its template and its status.
func timedOutDeployment(timedOut, template, status time.Time) *appsv1.Deployment {
	deployment := &appsv1.Deployment{}
	text := fmt.Sprintf(`{
		metadata: {namespace: ns, name: w, uid: u, resourceVersion: "10", generation: 2, managedFields: [
			{manager: user, time: %q, fieldsV1: {"f:spec": {"f:template": {}}}},
			{manager: controller, subresource: status, time: %q, fieldsV1: {"f:status": {}}}]},
		spec: {progressDeadlineSeconds: 600},
		status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1,
			conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded, lastUpdateTime: %q}]}}`,
		template.Format(time.RFC3339), status.Format(time.RFC3339), timedOut.Format(time.RFC3339))
	if err := yaml.Unmarshal([]byte(text), deployment); err != nil {
		panic(err)
	}
	return deployment
}

func TestATimeoutFromBeforeADeploymentChangedCountsOnlyLater(t *testing.T) {
	for name, c := range map[string]struct{ timedOut, template, status, failsAfter time.Duration }{
		"nothing changed since":          {-time.Minute, -time.Hour, -time.Minute, 0},
		"it has just timed out":          {0, -time.Hour, 0, time.Second},
		"the template changed since":     {-time.Minute, 0, 0, 10 * time.Minute},
		"it changed in the same second":  {0, 0, 0, 10 * time.Minute},
		"only the status shows a change": {-time.Minute, -time.Hour, 0, 10 * time.Second},
		"the change is old too":          {-2 * time.Hour, -time.Hour, -time.Hour, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, now := NewWithT(t), time.Now()
				stored := timedOutDeployment(now.Add(c.timedOut), now.Add(c.template), now.Add(c.status))
				s := newScripted()
				s.discover = always(200, `{"resources":[{"name":"widgets","kind":"Deployment","namespaced":true}]}`)
				s.list = always(200, widgetList(10, string(must(json.Marshal(stored)))))
				rolledOut := await.DeploymentRolledOut(stored)
				set := background(func() error {
					return await.UntilAll(t.Context(), s.waiter(), &appsv1.DeploymentList{}, 1, rolledOut)
				})
				g.Expect(await.Until(t.Context(), s.waiter(), stored.DeepCopy(), rolledOut)).To(MatchError(await.ErrFailed))
				g.Expect(time.Since(now)).To(Equal(c.failsAfter))
				g.Expect(<-set).To(MatchError(await.ErrFailed))
				g.Expect(time.Since(now)).To(Equal(c.failsAfter))
				g.Expect(s.seen()).To(HaveLen(2), "each wait reports the state once")
				g.Expect(s.reconnects()).To(BeEmpty())
			})
		})
	}
}

package await

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
)

func TestASetsVerdictEqualsARecountAfterAnyEventsAndRelists(t *testing.T) {
	isDone := Condition[*testapi.Widget](func(w *testapi.Widget) (bool, error) { return w.Spec.Value == "done", nil })
	rapid.Check(t, func(t *rapid.T) {
		goal := &setGoal{opts: &Options{}, test: isDone.test, expect: rapid.IntRange(0, 3).Draw(t, "expect")}
		stored, connected := map[string]client.Object{}, false
		for version := range 30 {
			name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name")
			widget := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(version)}}
			widget.Spec.Value = rapid.SampledFrom([]string{"done", "pending", "gone"}).Draw(t, "change")
			gone := widget.Spec.Value == "gone"
			stored[name] = widget
			if gone {
				delete(stored, name)
			}

			var result error
			wasConnected := connected
			connected = rapid.Bool().Draw(t, "connected")
			switch {
			case !connected:
				continue
			case wasConnected:
				result = goal.update(widget, gone)
			default:
				result = goal.replace(slices.Collect(maps.Values(stored)))
			}
			want := len(stored) >= goal.expect
			for _, obj := range stored {
				want = want && obj.(*testapi.Widget).Spec.Value == "done"
			}
			if errors.Is(result, errMet) != want {
				t.Fatalf("the verdict is %v, with %s", result, goal.lastSeen())
			}
		}
	})
}

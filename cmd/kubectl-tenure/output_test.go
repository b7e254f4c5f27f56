package main

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	yamlv3 "go.yaml.in/yaml/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/internal/election"
)

// longestLine is what no line for people may exceed, whatever a Lease holds.
const longestLine = 2000

var (
	awkwardText = rapid.OneOf(
		rapid.String(),
		rapid.StringOfN(rapid.RuneFrom([]rune("<=~-+.:_#&*!|>%@`'\"?,[]{}\\ 019exobTZy")), 0, 6, -1),
		rapid.SampledFrom([]string{
			"<<", "=", "~", "null", "no", "0x1f", "1e3", "1:30", ".inf", "2026-01-01", "2026-1-1 1:1:1", "---", "\xff", "\ufeff",
			strings.Repeat("long ", 2000), strings.Repeat("\x00", 2000),
		}),
	)
	awkwardTime = rapid.Custom(func(t *rapid.T) time.Time {
		return time.Date(rapid.SampledFrom([]int{-1, 0, 1, 1970, 2026, 9999, 10000}).Draw(t, "year"), 12, 31, 23, 59, 59, 0, time.UTC)
	})
)

func awkwardLease(t *rapid.T) coordinationv1.Lease {
	microTime := rapid.Ptr(rapid.Map(awkwardTime, metav1.NewMicroTime), true)
	key := types.NamespacedName{Namespace: "ns", Name: lease}
	stored := (&election.Lock{Holder: "a", Instance: "a", Serial: 1, Term: 1, Duration: time.Minute}).Encode(key, nil, time.Now())
	if rapid.Bool().Draw(t, "candidate") {
		stored = (&election.Candidate{Name: "candidate", Instance: "a"}).Encode(key, time.Now())
	}
	holder := rapid.OneOf(rapid.Just(""), awkwardText).Draw(t, "holder")
	stored.Annotations["tenure.dev/holder"] = holder
	for _, name := range []string{"election", "holder", "instance", "priority", "not-ready", "freeze", "claim", "marks"} {
		if rapid.IntRange(0, 2).Draw(t, "set "+name) == 0 {
			stored.Annotations["tenure.dev/"+name] = awkwardText.Draw(t, name)
		}
	}
	stored.Spec = coordinationv1.LeaseSpec{
		HolderIdentity: &holder, AcquireTime: microTime.Draw(t, "acquired"), RenewTime: microTime.Draw(t, "renewed"),
		LeaseDurationSeconds: rapid.Ptr(rapid.Int32(), true).Draw(t, "duration"), LeaseTransitions: rapid.Ptr(rapid.Int32(), true).Draw(t, "term"),
	}
	return *stored
}

// checkEveryFormat requires that two YAML parsers read what the JSON says, and that lines for people are short.
func checkEveryFormat(t *rapid.T, r report) {
	printed := func(f format) []byte {
		streams, _, out, _ := genericiooptions.NewTestIOStreams()
		if err := (&plugin{streams: streams, format: f}).print(r); err != nil {
			t.Fatalf("-o %s: %v", f, err)
		}
		return out.Bytes()
	}
	var want any
	if err := json.Unmarshal(printed(formatJSON), &want); err != nil {
		t.Fatal(err)
	}
	text := printed(formatYAML)
	for name, toJSON := range map[string]func([]byte) ([]byte, error){
		"sigs.k8s.io/yaml": yaml.YAMLToJSON,
		"yaml.v3": func(text []byte) ([]byte, error) {
			var parsed any
			if err := yamlv3.Unmarshal(text, &parsed); err != nil {
				return nil, err
			}
			return json.Marshal(parsed)
		},
	} {
		var got any
		if converted, err := toJSON(text); err != nil || json.Unmarshal(converted, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s reads %v, with the error %v, from:\n%s", name, got, err, text)
		}
	}
	for _, f := range []format{"", formatWide} {
		for line := range strings.SplitSeq(string(printed(f)), "\n") {
			if len([]rune(line)) > longestLine || strings.ContainsFunc(line, unprintable) {
				t.Fatalf("-o %q has a line of %d bytes: %.100q", f, len(line), line)
			}
		}
	}
}

func TestAnyLeasesGiveValidOutput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		leases, now := rapid.SliceOfN(rapid.Custom(awkwardLease), 1, 3).Draw(t, "leases"), time.Now()
		checkEveryFormat(t, electionsReport{Items: electionStatuses(leases, "", now), now: now})
	})
}

func TestAnyNamespaceGivesValidOutput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func() string { return awkwardText.Draw(t, "text") }
		label := rapid.SampledFrom([]string{"y", "1", "null", "1e3", "0x1", "2026-01-01", "1_0"})
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
			Name: label.Draw(t, "name"), Labels: map[string]string{label.Draw(t, "key"): label.Draw(t, "value")},
			DeletionTimestamp: &metav1.Time{Time: awkwardTime.Draw(t, "deleted")}, Finalizers: []string{text()},
		}}
		namespace.Status.Conditions = []corev1.NamespaceCondition{{Type: corev1.NamespaceConditionType(text()), Status: "True", Message: text()}}
		status := namespaceStatusOf(namespace)
		status.Deletion.Holders = []holder{{Resource: "roles", Name: text(), Finalizers: []string{text()}}}
		status.Deletion.Unchecked = []unchecked{{Name: text(), Reason: text()}}
		checkEveryFormat(t, namespacesReport{Items: []namespaceStatus{status}, now: time.Now()})
	})
}

var _ = Describe("A Lease with extreme values", func() {
	It("gives valid output and a small table, and can be resumed", func(ctx SpecContext) {
		namespace := must(cluster.NewNamespace(ctx, "extreme", nil))
		key, sh := types.NamespacedName{Namespace: namespace, Name: lease}, shellWith(ctx, role("election-freezer", namespace))
		reason, end := strings.Repeat("x", 100_000), time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
		lock := election.Lock{Holder: "<<", Instance: "a", Duration: time.Hour, Frozen: true, Reason: reason}
		Expect(cluster.Client().Create(ctx, lock.Encode(key, nil, end))).To(Succeed())
		standby := election.Candidate{Name: "standby", Identity: reason, Instance: "b", Duration: time.Hour}
		Expect(cluster.Client().Create(ctx, standby.Encode(key, time.Now()))).To(Succeed())

		want := HaveExactElements(has(value{"holder": "<<", "freeze": value{"reason": reason, "until": "9999-12-31T23:59:59Z"}}))
		stdout, _ := sh.run(exitOK, "peers", "-n", namespace, "-o", "json")
		Expect(parse(stdout)["items"]).To(want)
		stdout, _ = sh.run(exitOK, "peers", "-n", namespace, "-o", "yaml")
		Expect(stdout).To(ContainSubstring(`holder: "<<"`))
		Expect(parse(string(must(yaml.YAMLToJSON([]byte(stdout)))))["items"]).To(want)
		for _, format := range []string{"", "wide"} {
			stdout, _ = sh.run(exitOK, "peers", "-n", namespace, "--output="+format)
			Expect(len(stdout)).To(BeNumerically("<", 3000))
			Expect(stdout).To(And(ContainSubstring("xxx...[clipped]...xxx"), ContainSubstring(`xxx", until 9999-12-31T23:59:59Z`)))
		}
		stdout, _ = sh.run(exitOK, "resume", lease, "-n", namespace)
		Expect(stdout).To(Equal(lease + " resumed\n"))
	})
})

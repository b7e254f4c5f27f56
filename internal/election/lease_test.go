package election_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"pgregory.net/rapid"

	"github.com/tenure-operator/tenure/internal/election"
)

var (
	key     = types.NamespacedName{Namespace: "widgets-system", Name: "widgets.example.com"}
	joined  = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC).Local()
	renewed = joined.Add(time.Minute)

	held    = &election.Lock{Holder: "pod-a", Instance: "k3x7q2m5n4pa", Duration: 15 * time.Second, Term: 7, Acquired: joined, Renewed: renewed}
	frozen  = &election.Lock{Holder: "freeze@laptop", Instance: "f6r2e4z7e3aa", Duration: 30 * time.Minute, Term: 8, Frozen: true, Reason: "restoring a backup", Acquired: joined, Renewed: renewed}
	free    = &election.Lock{Duration: time.Second, Term: 7, Acquired: renewed, Renewed: renewed}
	claimed = &election.Lock{Holder: "pod-a", Instance: "k3x7q2m5n4pa", Duration: 20 * time.Second, Term: 7, Serial: 42, Acquired: joined, Renewed: renewed}
	ready   = &election.Candidate{Name: "widgets.example.com-k3x7q2m5n4pa", Identity: "pod-a", Instance: "k3x7q2m5n4pa", Priority: 10, Duration: 30 * time.Second, Joined: joined, Renewed: renewed}
	warming = &election.Candidate{Name: "widgets.example.com-w5a2r4m7i3ng", Identity: "pod-b", Instance: "w5a2r4m7i3ng", Priority: -1, NotReady: "warming up", Duration: 30 * time.Second, Joined: joined, Renewed: renewed}
	request = &election.Candidate{Name: "widgets.example.com-f6r2e4z7e3aa", Identity: "freeze@laptop", Instance: "f6r2e4z7e3aa", Freeze: true, Reason: "restoring a backup", Duration: 30 * time.Second, Joined: joined, Renewed: renewed}
)

// golden checks that lease is stored as the file says, and returns what the file holds. Clusters
// hold these formats, so a file may gain fields but must never lose or change one.
func golden(g *WithT, name string, lease *coordinationv1.Lease) *coordinationv1.Lease {
	data, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(json.Marshal(lease)).To(MatchJSON(data), name)
	stored := &coordinationv1.Lease{}
	g.Expect(json.Unmarshal(data, stored)).To(Succeed())
	return stored
}

func TestTheStoredFormatsDoNotChange(t *testing.T) {
	g := NewWithT(t)
	for name, lock := range map[string]*election.Lock{"lock-held": held, "lock-frozen": frozen, "lock-free": free, "lock-claimed": claimed} {
		decoded, err := election.DecodeLock(golden(g, name, lock.Encode(key, nil, renewed)))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(decoded.Bare()).To(Equal(lock))
	}
	golden(g, "lock-free", held.Released().Encode(key, nil, renewed))
	for name, candidate := range map[string]*election.Candidate{"candidate-ready": ready, "candidate-warming": warming, "candidate-freeze": request} {
		g.Expect(election.DecodeCandidate(key.Name, golden(g, name, candidate.Encode(key, renewed)))).To(Equal(candidate))
		g.Expect(election.CandidateName(key.Name, candidate.Instance)).To(Equal(candidate.Name))
	}
	g.Expect(election.CandidateSelector(strings.Repeat("a", 64)).String()).To(Equal(
		"tenure.dev/election=" + strings.Repeat("a", 46) + "-ffe054fe7ae0cb6d,tenure.dev/role=candidate"))
}

func TestAStockHolderDoesNotInheritTheAnnotations(t *testing.T) {
	g := NewWithT(t)
	lease := frozen.Encode(key, nil, renewed)
	lease.Spec.HolderIdentity = new("stock")
	g.Expect(election.DecodeLock(lease)).To(And(HaveField("Instance", ""), HaveField("Frozen", false)))
}

func TestALockWithMarksIsReadAsFreeAndEveryWriteRemovesThem(t *testing.T) {
	g := NewWithT(t)
	marked := free.Encode(key, nil, renewed)
	marked.Annotations = map[string]string{"tenure.dev/marks": "7 2026-01-02T03:05:05.000000Z configmaps=1041 widgets.example.com=977"}
	lock, err := election.DecodeLock(golden(g, "lock-marked", marked))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(lock.Bare()).To(Equal(free))
	for _, write := range []*election.Lock{lock.Released(), facing(defaults, stored(lock, 1)).Step(0).WriteLock} {
		g.Expect(write.Encode(key, nil, renewed).Annotations).NotTo(HaveKey("tenure.dev/marks"))
	}
}

func TestEveryValidNameMakesValidLeasesThatOnlyItsOwnSelectorFinds(t *testing.T) {
	names := rapid.StringMatching(`([a-z]{1,3}[.-]){0,62}[a-z]{1,4}`)
	rapid.Check(t, func(t *rapid.T) {
		g := NewWithT(t)
		key := types.NamespacedName{Namespace: "ns", Name: names.Draw(t, "name")}
		candidate := *ready
		candidate.Name, candidate.Priority = election.CandidateName(key.Name, ready.Instance), rapid.Int32().Draw(t, "priority")
		lease, lock := candidate.Encode(key, renewed), held.Encode(key, nil, renewed)
		for _, lease := range []*coordinationv1.Lease{lease, lock} {
			g.Expect(apivalidation.ValidateObjectMeta(&lease.ObjectMeta, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))).To(BeEmpty())
		}
		g.Expect(election.DecodeCandidate(key.Name, lease)).To(Equal(&candidate))
		g.Expect(election.CandidateSelector(key.Name).Matches(labels.Set(lease.Labels))).To(BeTrue())
		g.Expect(election.CandidateSelector(key.Name).Matches(labels.Set(lock.Labels))).To(BeFalse())
		g.Expect(election.CandidateSelector(key.Name + "x").Matches(labels.Set(lease.Labels))).To(BeFalse())
	})
}

func TestASurveyFindsEachElectionAndWhyItsCandidatesWait(t *testing.T) {
	g := NewWithT(t)
	other := types.NamespacedName{Namespace: key.Namespace, Name: "other"}
	stock, unrelated, broken := coordinationv1.Lease{}, coordinationv1.Lease{}, ready.Encode(key, renewed)
	stock.Name, stock.Spec.HolderIdentity, stock.Spec.LeaseDurationSeconds = other.Name, new("old"), new(int32(15))
	unrelated.Name = "unrelated"
	delete(broken.Annotations, "tenure.dev/priority")

	found := election.Survey([]coordinationv1.Lease{
		unrelated, *warming.Encode(key, renewed), *ready.Encode(key, renewed), *broken, *held.Encode(key, nil, renewed), stock, *ready.Encode(other, renewed),
	})
	g.Expect(found).To(HaveExactElements(HaveField("Name", other.Name), HaveField("Name", key.Name)))
	g.Expect(found[0].Why(ready)).To(Equal(`held by "old", which is not a Tenure peer and does not hand over`))
	g.Expect(found[1].Candidates).To(Equal([]*election.Candidate{ready, warming}))
	g.Expect(found[1].Problems).To(HaveExactElements(MatchError(ContainSubstring("tenure.dev/priority"))))
	g.Expect(found[1].Why(ready)).To(BeEmpty())
	g.Expect(found[1].Why(warming)).To(Equal(`outranked by "pod-a" with priority 10`))
	g.Expect(found[1].Why(request)).To(Equal(`waiting for "pod-a" to drain and hand over`))
}

func FuzzDecodingAStoredLease(f *testing.F) {
	files, _ := filepath.Glob("testdata/*.json")
	for _, file := range files {
		data, err := os.ReadFile(file)
		NewWithT(f).Expect(err).NotTo(HaveOccurred())
		f.Add(data)
	}
	f.Add([]byte(`{"spec":{"holderIdentity":"\u001b[2J","leaseDurationSeconds":2147483647,"leaseTransitions":2147483647}}`))
	f.Add([]byte(`{"spec":{"leaseDurationSeconds":-1,"leaseTransitions":2147483647}}`))
	f.Add([]byte(`{"spec":{"holderIdentity":"x","leaseTransitions":-5}}`))

	f.Fuzz(func(t *testing.T, data []byte) {
		lease := &coordinationv1.Lease{}
		if json.Unmarshal(data, lease) != nil {
			return
		}
		g := NewWithT(t)
		lease.UID, lease.ResourceVersion = "uid", "1"
		election.Survey([]coordinationv1.Lease{*lease})

		m := election.New(election.Candidate{Name: "me", Identity: "me", Instance: "unguessable"}, election.Timing{}.WithDefaults())
		lock, _ := election.DecodeLock(lease)
		m.SawLock(0, lock)
		m.SawCandidates(0, nil)
		if candidate, err := election.DecodeCandidate(key.Name, lease); err == nil {
			m.SawCandidate(0, candidate)
		}
		g.Expect(strings.ContainsFunc(m.View(0).Why, unicode.IsControl)).To(BeFalse())
		write := m.Step(0).WriteLock
		if lock.Holder != "" {
			g.Expect(write).To(BeNil(), "a held lock is not stolen")
		}
		if write == nil {
			write = m.Step(2 * election.MaxDuration).WriteLock
		}

		g.Expect(write).NotTo(BeNil(), "no Lease blocks for ever")
		taken, err := election.DecodeLock(write.Encode(key, nil, renewed))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(taken).To(And(HaveField("Instance", "unguessable"), HaveField("Frozen", false), HaveField("Version", "1")))
		g.Expect(taken.Term).To(BeNumerically(">=", max(lock.Term, 1)))
	})
}

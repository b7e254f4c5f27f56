package drain

import (
	"fmt"
	"net/http"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

func TestAWriteRemovesOnlyTheEntriesThatWereConsidered(t *testing.T) {
	g, server := NewWithT(t), memapi.New()
	text, err := encode(membership.Entries{"drained": "1", "unseen": "2"})
	g.Expect(err).NotTo(HaveOccurred())
	server.Put("configmaps", memapi.Object{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "served"}, Data: map[string]string{dataKey: text}})
	api, err := listwatch.NewClient(server.Config(), client.Options{HTTPClient: &http.Client{Transport: server}, Mapper: memapi.Mapper()})
	g.Expect(err).NotTo(HaveOccurred())

	set := &membership.Set{Config: membership.Config{Record: types.NamespacedName{Namespace: "system", Name: "served"}}}
	r := &record{Drains: &Drains{Config: Config{Set: set, Builtin: api}}}
	g.Expect(r.write(t.Context(), membership.Entries{"new": "3"}, membership.Entries{"drained": "1"})).To(Succeed())
	g.Expect(decode(server.Get("configmaps", "system", "served").Data[dataKey])).To(Equal(membership.Entries{"unseen": "2", "new": "3"}))
}

func TestEntriesThatPassTheSizeCheckFitInAConfigMap(t *testing.T) {
	g, entries, textBytes := NewWithT(t), membership.Entries{}, 0
	for n := 0; CheckSize(n+1, textBytes+63+36) == nil; n++ {
		entries[fmt.Sprintf("%063d", n)] = types.UID(fmt.Sprintf("%036d", n))
		textBytes += 63 + 36
	}
	text, err := encode(entries)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(len(entries)).To(BeNumerically(">=", 9000))
	g.Expect(len(text)).To(BeNumerically("~", corev1.MaxSecretSize-100, 100))
}

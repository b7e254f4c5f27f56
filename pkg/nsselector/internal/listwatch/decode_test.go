package listwatch

import (
	"bytes"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func readSecrets(body []byte) (items []corev1.Secret, list metav1.ListMeta, err error) {
	d := &decoder{example: &corev1.Secret{}, gvk: corev1.SchemeGroupVersion.WithKind("Secret")}
	list, err = d.readList(bytes.NewReader(body), func(obj client.Object) {
		if secret, ok := obj.(*corev1.Secret); ok {
			items = append(items, *secret)
		}
	})
	return items, list, err
}

func TestAListThatIsCutAnywhereIsWholeOrAnError(t *testing.T) {
	want := &corev1.SecretList{ListMeta: metav1.ListMeta{ResourceVersion: "7", Continue: "next"}}
	for _, name := range []string{"a", "b", "c"} {
		want.Items = append(want.Items, corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}, Data: map[string][]byte{"key": []byte(strings.Repeat(name, 200))},
		})
	}
	for _, format := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		g := NewWithT(t)
		info, _ := runtime.SerializerInfoForMediaType(clientgoscheme.Codecs.SupportedMediaTypes(), format)
		body, err := runtime.Encode(clientgoscheme.Codecs.EncoderForVersion(info.Serializer, corev1.SchemeGroupVersion), want)
		g.Expect(err).NotTo(HaveOccurred())
		for size := range len(body) + 1 {
			if items, list, err := readSecrets(body[:size]); err == nil || size == len(body) {
				g.Expect(items).To(Equal(want.Items), "%d bytes of %s", size, format)
				g.Expect(list, err).To(Equal(want.ListMeta))
			}
		}
	}
}

func TestWhatIsNoListDoesNotPassForAnEmptyOne(t *testing.T) {
	for _, body := range []string{"", "null", "[]", "<html>", `{"kind":"Table","rows":[]}`, `{"kind":"Status"}`, `{"items":{}}`, `{"items":[7]}`} {
		NewWithT(t).Expect(readSecrets([]byte(body))).Error().To(HaveOccurred(), body)
	}
}

// verbatim keeps the bytes that it is given. That is common in API types, and works with client-go.
type verbatim struct{ raw []byte }

func (v *verbatim) UnmarshalJSON(data []byte) error {
	v.raw = data
	return nil
}

type chart struct {
	metav1.PartialObjectMetadata
	Values verbatim `json:"values"`
}

func TestAnItemMayKeepTheBytesThatItWasDecodedFrom(t *testing.T) {
	g := NewWithT(t)
	var charts []*chart
	d := &decoder{example: &chart{}}
	body := strings.NewReader(`{"items":[{"values":"first"},{"values":"other"}],"unknown":"overwrites them"}`)
	g.Expect(d.readList(body, func(obj client.Object) { charts = append(charts, obj.(*chart)) })).Error().NotTo(HaveOccurred())
	g.Expect([]string{string(charts[0].Values.raw), string(charts[1].Values.raw)}).To(HaveExactElements(`"first"`, `"other"`))
}

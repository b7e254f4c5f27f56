package task

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestBetweenTellsEditsFromStatusWrites(t *testing.T) {
	for name, c := range map[string]struct {
		generation int64
		update     func(*corev1.Pod)
		want       Change
	}{
		"spec":                           {1, func(p *corev1.Pod) { p.Generation, p.Spec.NodeName = 2, "a" }, Change{Spec: true, Edit: true}},
		"label":                          {1, func(p *corev1.Pod) { p.Labels = map[string]string{"a": "b"} }, Change{Edit: true}},
		"status":                         {1, func(p *corev1.Pod) { p.Status.Message = "a" }, Change{}},
		"status that moves a generation": {1, func(p *corev1.Pod) { p.Generation, p.Status.Message = 2, "a" }, Change{}},
		"status with no generation":      {0, func(p *corev1.Pod) { p.Status.Message = "a" }, Change{Unnumbered: true}},
		"finalizer with no generation":   {0, func(p *corev1.Pod) { p.Finalizers = []string{"a/b"} }, Change{}},
		"record":                         {1, func(p *corev1.Pod) { p.Annotations = map[string]string{"handled.tenure.dev/a": "{}"} }, Change{}},
		"record with no generation":      {0, func(p *corev1.Pod) { p.Annotations = map[string]string{"handled.tenure.dev/a": "{}"} }, Change{}},
		"pause that is not obeyed":       {1, func(p *corev1.Pod) { p.Annotations = map[string]string{"tenure.dev/paused": "true"} }, Change{Edit: true}},
		"resync":                         {0, func(p *corev1.Pod) { p.ResourceVersion = "1" }, Change{}},
	} {
		before := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1", Generation: c.generation}}
		after := before.DeepCopy()
		after.ResourceVersion = "2"
		c.update(after)
		NewWithT(t).Expect(ChangeBetween(before, after, false)).To(Equal(c.want), name)
	}
}

func TestARecordIsNoEditOfAnObjectWhoseSpecIsUnseen(t *testing.T) {
	for _, step := range []int64{0, 1} {
		before := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "1", Generation: step}}
		after := before.DeepCopy()
		after.ResourceVersion, after.Generation, after.Annotations = "2", 2*step, map[string]string{"handled.tenure.dev/a": "{}"}
		NewWithT(t).Expect(ChangeBetween(before, after, false)).To(BeZero())
	}
}

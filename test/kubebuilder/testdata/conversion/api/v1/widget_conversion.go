package v1

import (
	"sigs.k8s.io/controller-runtime/pkg/conversion"

	v2 "example.com/fixture/api/v2"
)

func (w *Widget) ConvertTo(hub conversion.Hub) error {
	to := hub.(*v2.Widget)
	to.ObjectMeta, to.Spec, to.Status = w.ObjectMeta, v2.WidgetSpec(w.Spec), v2.WidgetStatus(w.Status)
	return nil
}

func (w *Widget) ConvertFrom(hub conversion.Hub) error {
	from := hub.(*v2.Widget)
	w.ObjectMeta, w.Spec, w.Status = from.ObjectMeta, WidgetSpec(from.Spec), WidgetStatus(from.Status)
	return nil
}

package v2

import (
	ctrl "sigs.k8s.io/controller-runtime"

	appsv2 "example.com/fixture/api/v2"
)

func SetupWidgetWebhookWithManager(mgr ctrl.Manager) error {
	if err := appsv2.AddToScheme(mgr.GetScheme()); err != nil {
		return err
	}
	return ctrl.NewWebhookManagedBy(mgr, &appsv2.Widget{}).Complete()
}

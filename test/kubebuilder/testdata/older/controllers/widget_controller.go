package controllers

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"

	appsv1 "example.com/fixture/api/v1"
)

type WidgetReconciler struct{}

//+kubebuilder:rbac:groups=apps.fixture.example.com,resources=widgets,verbs=list;watch

func (*WidgetReconciler) Reconcile(context.Context, ctrl.Request) (ctrl.Result, error) {
	return ctrl.Result{}, nil
}

func (r *WidgetReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&appsv1.Widget{}).Complete(r)
}

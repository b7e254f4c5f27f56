package timerstest

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file makes the fake client take a timer's patches.

func patchObject(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return c.Patch(ctx, obj, uidOptional{patch}, opts...)
}

// patchSubresource makes WithStatusSubresource optional. Without that the fake client answers as if the
// object were gone, and a timer would drop the status in silence.
func patchSubresource(ctx context.Context, c client.Client, name string, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	err := c.SubResource(name).Patch(ctx, obj, uidOptional{patch}, opts...)
	if name == "status" && apierrors.IsNotFound(err) {
		return c.Patch(ctx, obj, uidOptional{patch}, &new(client.SubResourcePatchOptions).ApplyOptions(opts).PatchOptions)
	}
	return err
}

// uidOptional leaves out the test that a timer's JSON patch begins with, if that is for an empty UID. The
// fake client gives objects none, and the test of a missing field fails.
type uidOptional struct{ client.Patch }

func (p uidOptional) Data(obj client.Object) ([]byte, error) {
	data, err := p.Patch.Data(obj)
	var operations []json.RawMessage
	if err != nil || p.Type() != types.JSONPatchType || json.Unmarshal(data, &operations) != nil || len(operations) == 0 {
		return data, err
	}
	if string(operations[0]) != `{"op":"test","path":"/metadata/uid","value":""}` {
		return data, nil
	}
	return json.Marshal(operations[1:])
}

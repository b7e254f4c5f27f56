package offline

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Recording returns a manager whose GetEventRecorder returns recorder. Its other methods panic.
func Recording(recorder events.EventRecorder) manager.Manager {
	return recording(manager.Manager.GetEventRecorder, unannotated{recorder})
}

// recording infers R from the method, since its result type differs between controller-runtime's versions.
func recording[R events.EventRecorder](_ func(manager.Manager, string) R, recorder events.EventRecorder) manager.Manager {
	return any(recordingManager[R]{recorder: recorder.(R)}).(manager.Manager)
}

type recordingManager[R events.EventRecorder] struct {
	manager.Manager
	recorder R
}

func (m recordingManager[R]) GetEventRecorder(string) R { return m.recorder }

// unannotated adds the method that a recorder needs from controller-runtime v0.25 on.
type unannotated struct{ events.EventRecorder }

func (r unannotated) AnnotatedEventf(regarding, related runtime.Object, _ map[string]string, eventType, reason, action, note string, args ...any) {
	r.Eventf(regarding, related, eventType, reason, action, note, args...)
}

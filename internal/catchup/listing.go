package catchup

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// listTimeout is just over the API server's own default, so it only ends a lost request.
const listTimeout = 70 * time.Second

// listing is what one consistent list showed.
type listing struct {
	// version is the list's, and newest that of its newest object.
	version, newest version
	objects         map[types.NamespacedName]string
	// compared is the version of the view when its objects were last found to differ.
	compared version
}

func listView(ctx context.Context, v View) (*listing, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	list, err := v.List(ctx)
	if apierrors.IsNotFound(err) && v.Synced() {
		return &listing{}, nil // the kind was uninstalled, and its objects went with it
	}
	if err != nil {
		return nil, err
	}
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return nil, err
	}

	objects := objectsOf(items)
	l := &listing{version: parseVersion(listMeta.GetResourceVersion()), newest: newestOf(objects), objects: make(map[types.NamespacedName]string, len(objects))}
	for _, obj := range objects {
		l.objects[client.ObjectKeyFromObject(obj)] = obj.GetResourceVersion()
	}
	return l, nil
}

// shownBy reports whether the view is at least as new as the list. A watch delivers in order, so a
// view that is behind comes either to the same objects or to a later version.
func (l *listing) shownBy(v View) bool {
	if !v.Synced() {
		return false
	}
	reached := parseVersion(v.Version())
	if reached.reaches(l.version) {
		return true
	}
	// The version of a foreign view does not move with a deletion.
	if _, foreign := v.(*foreignView); !foreign && reached != 0 && (reached < l.newest || reached == l.compared) {
		return false
	}
	l.compared = reached

	stored := v.Objects()
	if len(stored) != len(l.objects) {
		return false
	}
	for _, obj := range stored {
		listed, ok := l.objects[client.ObjectKeyFromObject(obj)]
		// A transform may have stripped the version.
		if own := obj.GetResourceVersion(); !ok || own != "" && own != listed {
			return false
		}
	}
	return true
}

func newestOf(objects []client.Object) (newest version) {
	for _, obj := range objects {
		newest = max(newest, parseVersion(obj.GetResourceVersion()))
	}
	return newest
}

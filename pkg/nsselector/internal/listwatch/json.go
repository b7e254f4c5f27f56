package listwatch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
)

func (d *decoder) readJSONList(body io.Reader, visit func(client.Object)) (list metav1.ListMeta, err error) {
	var (
		stream = json.NewDecoder(body)
		kind   string
	)
	readItem := func() error {
		var raw json.RawMessage // Each item has its own, since an adopter's UnmarshalJSON may keep a part of it.
		if err := stream.Decode(&raw); err != nil {
			return err
		}
		obj, err := d.fromJSON(raw)
		if err == nil {
			visit(obj)
		}
		return err
	}
	err = eachMember(stream, '{', func() error {
		switch key, err := stream.Token(); {
		case err != nil:
			return err
		case key == "items":
			return eachMember(stream, '[', readItem)
		case key == "metadata":
			return stream.Decode(&list)
		case key == "kind":
			return stream.Decode(&kind)
		default:
			return stream.Decode(&json.RawMessage{})
		}
	})
	return list, cmp.Or(unexpectedEOF(err), checkListKind(kind))
}

// eachMember calls read for each member of the next object or array. It takes null for an empty array.
func eachMember(stream *json.Decoder, opening json.Delim, read func() error) error {
	switch first, err := stream.Token(); {
	case err != nil, first == nil && opening == '[':
		return err
	case first != opening:
		return fmt.Errorf("the list has %v in place of %v", first, opening)
	}
	for stream.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := stream.Token()
	return err
}

func (d *decoder) jsonEvents(body io.Reader) nextEvent {
	stream := json.NewDecoder(body)
	return func() (watch.EventType, client.Object, error) {
		var event struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if err := stream.Decode(&event); err != nil {
			return "", nil, err
		}
		if event.Type == watch.Error {
			failure := &apierrors.StatusError{}
			if err := json.Unmarshal(event.Object, &failure.ErrStatus); err != nil {
				return "", nil, err
			}
			return "", nil, failure
		}
		obj, err := d.fromJSON(event.Object)
		return event.Type, obj, err
	}
}

// fromJSON returns a [Broken] if it can read no more than the object's name.
func (d *decoder) fromJSON(raw []byte) (client.Object, error) {
	var (
		obj = kinds.Empty(d.example)
		err error
	)
	if loose, ok := obj.(runtime.Unstructured); ok {
		var content map[string]any // Its own UnmarshalJSON wants a kind, which an item may lack.
		err = utiljson.Unmarshal(raw, &content)
		loose.SetUnstructuredContent(content)
	} else {
		err = utiljson.Unmarshal(raw, obj)
	}
	if err == nil {
		err = d.checkKind(obj.GetObjectKind().GroupVersionKind().Kind)
		return d.label(obj), err
	}

	var head struct {
		Kind     string
		Metadata struct{ Namespace, Name, ResourceVersion string }
	}
	if unnamed := cmp.Or(json.Unmarshal(raw, &head), d.checkKind(head.Kind)); unnamed != nil {
		return nil, errors.Join(err, unnamed)
	}
	return d.undecodable(head.Metadata.Namespace, head.Metadata.Name, head.Metadata.ResourceVersion, err), nil
}

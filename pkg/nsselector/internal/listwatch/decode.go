package listwatch

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Broken takes the place of an object that cannot be decoded or transformed. It has the object's
// namespace, name and version, so that only that namespace need fail.
type Broken struct {
	metav1.PartialObjectMetadata
	Err error
}

func newBroken(namespace, name, version string, err error) *Broken {
	broken := &Broken{Err: err}
	broken.Namespace, broken.Name, broken.ResourceVersion = namespace, name, version
	return broken
}

// FirstError returns that of the first object that is [Broken], if any is.
func FirstError(objects ...client.Object) error {
	for _, obj := range objects {
		if broken, ok := obj.(*Broken); ok {
			return broken.Err
		}
	}
	return nil
}

var errOtherKind = errors.New("the server sent another kind")

// decoder reads the objects of one reply, one at a time.
type decoder struct {
	example client.Object
	gvk     schema.GroupVersionKind
}

// nextEvent returns the next event of a watch, or io.EOF. The server's own error event is returned as an error.
type nextEvent func() (watch.EventType, client.Object, error)

// readList passes each item to visit as it arrives.
func (d *decoder) readList(body io.Reader, visit func(client.Object)) (metav1.ListMeta, error) {
	buffered := bufio.NewReader(body)
	if start, _ := buffered.Peek(len(protobufMagic)); string(start) == protobufMagic { // After an error the next read fails too.
		return d.readProtobufList(buffered, visit)
	}
	return d.readJSONList(buffered, visit)
}

// readEvents waits for the first byte, which tells the format.
func (d *decoder) readEvents(body io.Reader) nextEvent {
	buffered := bufio.NewReaderSize(body, 1) // There may be thousands of watches, and each format has its own buffer.
	start, err := buffered.Peek(1)
	switch {
	case err != nil:
		return func() (watch.EventType, client.Object, error) { return "", nil, err }
	case start[0] == 0: // A protobuf frame starts with its size, in four bytes.
		return d.protobufEvents(buffered)
	default:
		return d.jsonEvents(buffered)
	}
}

// checkKind passes an empty kind, which the items of a built-in kind's list have.
func (d *decoder) checkKind(kind string) error {
	_, isPartial := d.example.(*metav1.PartialObjectMetadata)
	if kind == "" || kind == d.gvk.Kind || isPartial && kind == "PartialObjectMetadata" {
		return nil
	}
	return fmt.Errorf("%w: a %s in place of a %s", errOtherKind, kind, d.gvk.Kind)
}

// checkListKind keeps a Table or a Status from passing for an empty list.
func checkListKind(kind string) error {
	if kind == "Table" || kind == "Status" {
		return fmt.Errorf("%w: %q in place of a list", errOtherKind, kind)
	}
	return nil
}

// label sets the apiVersion and kind as the stock cache has them: on all but typed objects.
func (d *decoder) label(obj client.Object) client.Object {
	switch obj.(type) {
	case runtime.Unstructured, *metav1.PartialObjectMetadata:
		obj.GetObjectKind().SetGroupVersionKind(d.gvk)
	default:
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return obj
}

func (d *decoder) undecodable(namespace, name, version string, cause error) *Broken {
	return newBroken(namespace, name, version, fmt.Errorf("%s %s/%s cannot be decoded; mend or delete it: %w", d.gvk.Kind, namespace, name, cause))
}

// unexpectedEOF is for the end of a reply where more must follow.
func unexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

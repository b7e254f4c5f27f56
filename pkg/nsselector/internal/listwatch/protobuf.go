package listwatch

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
)

// A message is this prefix and a runtime.Unknown, whose Raw is the object or the list. The server writes a list
// item by item too: https://github.com/kubernetes/apimachinery/blob/v0.36.0/pkg/runtime/serializer/protobuf/collections.go
const protobufMagic = "k8s\x00"

const (
	rawField      = 2 // of a runtime.Unknown
	metadataField = 1 // of any list
	itemsField    = 2 // likewise
	// lengthDelimited is the wire type of all these fields.
	lengthDelimited = 2
)

type message interface{ Unmarshal([]byte) error }

func (d *decoder) readProtobufList(body *bufio.Reader, visit func(client.Object)) (list metav1.ListMeta, err error) {
	var (
		buffer bytes.Buffer
		isList bool
	)
	readField := func(number uint64, value *io.LimitedReader) error {
		switch err := readAll(&buffer, value); {
		case err != nil:
			return err
		case number == metadataField:
			return list.Unmarshal(buffer.Bytes())
		case number != itemsField:
			return nil
		}
		obj, err := d.fromProtobuf(buffer.Bytes())
		if err == nil {
			visit(obj)
		}
		return err
	}
	_, _ = body.Discard(len(protobufMagic)) // The caller has seen it.
	err = eachField(body, func(number uint64, value *io.LimitedReader) error {
		if number != rawField {
			return readAll(&buffer, value)
		}
		isList = true
		return eachField(value, readField)
	})
	if err == nil && !isList {
		err = io.ErrUnexpectedEOF
	}
	return list, err
}

// eachField reads a message that ends with r. visit must read all of the value.
func eachField(r io.Reader, visit func(number uint64, value *io.LimitedReader) error) error {
	varints := &byteReader{Reader: r}
	for {
		tag, err := binary.ReadUvarint(varints)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if tag&7 != lengthDelimited {
			return fmt.Errorf("the list has a field of wire type %d", tag&7)
		}
		size, err := binary.ReadUvarint(varints)
		if err != nil {
			return unexpectedEOF(err)
		}
		value := &io.LimitedReader{R: r, N: int64(size)}
		if err := visit(tag>>3, value); err != nil {
			return err
		}
		if value.N != 0 {
			return io.ErrUnexpectedEOF
		}
	}
}

type byteReader struct {
	io.Reader
	one [1]byte
}

func (r *byteReader) ReadByte() (byte, error) {
	_, err := io.ReadFull(r.Reader, r.one[:])
	return r.one[0], err
}

// readAll replaces the buffer's contents. The buffer grows with what arrives, and not with the size that is claimed.
func readAll(into *bytes.Buffer, value *io.LimitedReader) error {
	into.Reset()
	if _, err := into.ReadFrom(value); err != nil || value.N == 0 {
		return err
	}
	return io.ErrUnexpectedEOF
}

func (d *decoder) protobufEvents(body io.Reader) nextEvent {
	var frame bytes.Buffer
	return func() (watch.EventType, client.Object, error) {
		var (
			size    uint32
			event   metav1.WatchEvent
			wrapped runtime.Unknown
		)
		if err := binary.Read(body, binary.BigEndian, &size); err != nil {
			return "", nil, err
		}
		if err := readAll(&frame, &io.LimitedReader{R: body, N: int64(size)}); err != nil {
			return "", nil, err
		}
		if err := event.Unmarshal(frame.Bytes()); err != nil {
			return "", nil, err
		}
		if err := wrapped.Unmarshal(bytes.TrimPrefix(event.Object.Raw, []byte(protobufMagic))); err != nil {
			return "", nil, err
		}
		if watch.EventType(event.Type) == watch.Error {
			failure := &apierrors.StatusError{}
			return "", nil, cmp.Or[error](failure.ErrStatus.Unmarshal(wrapped.Raw), failure)
		}
		if err := d.checkKind(wrapped.Kind); err != nil {
			return "", nil, err
		}
		obj, err := d.fromProtobuf(wrapped.Raw)
		return watch.EventType(event.Type), obj, err
	}
}

// fromProtobuf returns a [Broken] if it can read no more than the object's metadata.
func (d *decoder) fromProtobuf(raw []byte) (client.Object, error) {
	obj := kinds.Empty(d.example)
	into, ok := obj.(message)
	if !ok {
		return nil, fmt.Errorf("the server sent protobuf, which a %T does not have", obj)
	}
	err := into.Unmarshal(raw)
	if err == nil {
		return d.label(obj), nil
	}
	var head metav1.PartialObjectMetadata // Every kind has its metadata in the same field.
	if head.Unmarshal(raw) != nil {
		return nil, err
	}
	return d.undecodable(head.Namespace, head.Name, head.ResourceVersion, err), nil
}

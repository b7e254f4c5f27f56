package writeback

import (
	"context"
	"errors"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

// recordPatience is how long a record waits for the object's status, so that whoever reads the result of a
// run finds its status too.
const recordPatience = 2 * time.Second

// longestRecordDelay is how long a delayed record may hold up a stop.
const longestRecordDelay = 250 * time.Millisecond

var errRecordIgnored = errors.New("the server accepted the annotation, but the object does not show it; " +
	"check for a dry-run client, and for a webhook that changes annotations")

// record is the write of the annotation [Options.RecordKey].
type record[T client.Object] struct {
	job job[T]
	// value is empty if there is nothing to write.
	value     string
	notBefore time.Duration
	// urgent goes before the other additions. awaited keeps the object from running until one attempt has ended.
	urgent, awaited bool
	// counted is true while it is part of Dispatcher.records.
	counted bool
}

// SetRecord stores value in the annotation [Options.RecordKey], unless another call follows within delay.
// With no delay it goes before the records that have one.
func (o *Object[T]) SetRecord(value string, delay time.Duration) {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if o.record == nil {
		o.record = &record[T]{job: job[T]{object: o}}
	}
	o.record.value, o.record.notBefore = value, w.now()+delay
	o.record.urgent, o.record.awaited = delay == 0, false
	w.scheduleLocked(o)
}

// ShowsRecord reports whether the cache shows the last record that was set, or writing that has failed.
func (o *Object[T]) ShowsRecord() bool {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	return o.record == nil || o.record.job.err != nil || o.record.value == "" && !o.isAhead
}

// AwaitRecordIfMany reports whether many records wait. If so, the object is not runnable until its own has been
// sent. Runs then keep the pace of the writes, and a stop can store all their results. Call it after SetRecord.
func (o *Object[T]) AwaitRecordIfMany() bool {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	o.record.awaited = w.records > minWidth
	return o.record.awaited
}

func (o *Object[T]) countRecordLocked(waits bool) {
	switch r := o.record; {
	case r == nil, r.counted == waits:
	case waits:
		r.counted = true
		o.writer.records++
	default:
		r.counted = false
		o.writer.records--
	}
}

func (o *Object[T]) needsRecordLocked() bool {
	// During a stop an awaited record has no run to announce.
	return !o.finished && o.record != nil && o.record.value != "" && (!o.record.awaited || o.writer.phase == serving)
}

func (o *Object[T]) recordDueLocked() time.Duration {
	due := o.record.notBefore
	if o.writer.phase != serving {
		due = min(due, o.record.job.since+longestRecordDelay)
	}
	if o.needsStatusLocked() && o.statusJob.failures == 0 {
		due += recordPatience
	} else if o.record.urgent {
		due = urgently
	}
	return max(due, o.record.job.retryAt)
}

// writeRecord makes one attempt. The record is the timer's own, so it needs no test but that of the UID.
func (w *Writer[T]) writeRecord(ctx context.Context, o *Object[T]) error {
	w.mu.Lock()
	obj, value := o.newest, o.record.value
	w.mu.Unlock()

	reply, err := w.patch(ctx, obj, recordPatch(obj, w.opts.RecordKey, value), false)
	if err != nil && classify(err) == outdated {
		obj, err = w.kind.read(ctx, obj)
		if err == nil {
			reply, err = w.patch(ctx, obj, recordPatch(obj, w.opts.RecordKey, value), false)
		}
	}
	if err != nil {
		return err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	o.learnLocked(reply)
	if o.record.value == value {
		o.record.value = ""
	}
	if reply.GetAnnotations()[w.opts.RecordKey] != value {
		return droppedError{errRecordIgnored}
	}
	return nil
}

func recordPatch(obj client.Object, key, value string) client.Patch {
	const path = "/metadata/annotations"
	if len(obj.GetAnnotations()) == 0 {
		return jsonPatch(obj.GetUID(), statusedit.Swap(path, nil, map[string]string{key: value}))
	}
	return jsonPatch(obj.GetUID(), []statusedit.Operation{{Op: "add", Path: path + "/" + strings.ReplaceAll(key, "/", "~1"), Value: value}})
}

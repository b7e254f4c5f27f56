package writeback

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/text"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

// statusWrite is one attempt to write an object's pending edits.
//
// It takes one request if the cache is current. After a conflict it reads the object and rebases. If the
// server refuses the content, the whole edit is reported and dropped, so that later ones can land.
type statusWrite[T client.Object] struct {
	*Writer[T]
	object *Object[T]
	// edit is nil once it has landed or was dropped. problem is what to report of it then.
	edit    *statusedit.Edit
	problem error

	// base is what the next request is based on, or nil. Once mustRead is set, it comes from the server.
	base     *base[T]
	mustRead bool
	// readSchema is true once a refusal has made the attempt read the schema again.
	readSchema bool
	fill       statusedit.Fill

	conflicts int
	// refused is the last request that the server refused, and refusal its answer.
	refused client.Patch
	refusal error
}

// base is a state of the object.
type base[T client.Object] struct {
	obj T
	// typed is the status as the Go type shows it. stored is as the server has it, if wasRead.
	typed, stored fields
	wasRead       bool
}

func (w *Writer[T]) writeStatus(ctx context.Context, o *Object[T]) error {
	if _, err := w.kind.subresource.get(ctx); err != nil {
		return fmt.Errorf("discovering the status subresource: %w", err)
	}
	s := &statusWrite[T]{Writer: w, object: o}
	if err := s.claimEdits(ctx); err != nil {
		return err
	}
	for s.edit != nil {
		if err := s.step(ctx); err != nil {
			if classify(err) != unanswered {
				o.requeue(w.kind.schema.known())
			}
			return err
		}
	}
	if s.problem != nil {
		return droppedError{s.problem}
	}
	return nil
}

// claimEdits moves the object's pending edits into the attempt.
func (s *statusWrite[T]) claimEdits(ctx context.Context) error {
	if edits, ok := s.object.claimQueued(false); ok {
		s.edit = edits[0]
		return nil
	}
	// Only the server knows whether an earlier request landed. What did drops out of the edit.
	s.mustRead = true
	if err := s.loadBase(ctx); err != nil {
		return err
	}
	edits, _ := s.object.claimQueued(true)
	s.setEdit(statusedit.Diff(s.base.typed, rebaseAll(edits, s.base.typed, s.schemaFor(ctx, edits...))))
	return nil
}

// step sends the first and decides what follows. An error ends the attempt.
func (s *statusWrite[T]) step(ctx context.Context) error {
	if err := s.loadBase(ctx); err != nil {
		return err
	}
	schema := s.schemaFor(ctx, s.edit)
	if schema == nil && !s.base.wasRead && s.edit.ChangesList() && s.edit.Contends(s.base.typed) {
		s.base, s.mustRead = nil, true // only managed fields can name the keys, and a cache may strip those
		return nil
	}
	change := statusedit.Diff(s.base.typed, s.edit.Rebase(s.base.typed, schema))
	patch := s.patchFor(change, schema)
	if patch == nil {
		s.setEdit(nil)
		return nil
	}

	reply, err := s.send(ctx, patch, change, schema)
	if err == nil {
		return s.checkReply(change, reply, schema)
	}
	switch kind := classify(err); kind {
	case outdated:
		s.base, s.mustRead = nil, true
		s.conflicts++
		if s.conflicts < conflictTries {
			return nil
		}
	case invalid, denied, tooLarge:
		s.refused, s.refusal = patch, err
		s.handleRefusal(ctx, kind, err)
		return nil
	}
	return err
}

func (s *statusWrite[T]) loadBase(ctx context.Context) (err error) {
	if s.base != nil {
		return nil
	}
	b := &base[T]{obj: s.object.View().Object}
	// Without a version, which a transform may strip, nothing would show that the cache is current.
	b.wasRead = s.mustRead || b.obj.GetResourceVersion() == ""
	if b.wasRead {
		b.obj, b.stored, err = s.kind.readStatus(ctx, b.obj)
		if err != nil {
			return err
		}
		s.object.learn(b.obj)
	}
	b.typed, err = s.kind.statusOf(b.obj)
	if err == nil {
		s.base = b
	}
	return err
}

// schemaFor reads the schema only if merging the edits onto the base needs it.
func (s *statusWrite[T]) schemaFor(ctx context.Context, edits ...*statusedit.Edit) *statusedit.Schema {
	if !slices.ContainsFunc(edits, func(edit *statusedit.Edit) bool { return edit.Contends(s.base.typed) }) {
		return s.kind.schema.known()
	}
	return s.kind.schema.recheck(ctx, time.Now().Add(-schemaMaxAge)).WithManagedFields(s.base.obj.GetManagedFields())
}

// patchFor returns the request that makes a change to the base, or nil if none is needed.
func (s *statusWrite[T]) patchFor(change *statusedit.Edit, schema *statusedit.Schema) client.Patch {
	if change == nil {
		return nil
	}
	if s.base.wasRead {
		// This tests only the fields that it changes, so a writer who is busy with others cannot starve it.
		change = change.AsStored(s.base.stored, schema, s.fill)
		if change == nil {
			return nil
		}
		return jsonPatch(s.base.obj.GetUID(), change.Operations(schema))
	}

	// The cache's copy may differ from what is stored, so these depend on its version, which no
	// replacement can have. A merge patch is enough unless it would overwrite what the copy may lack:
	// parts of a list, or fields that are written only because they are required.
	version, mergePatch := s.base.obj.GetResourceVersion(), change.MergePatch()
	needsTests := change.ChangesList()
	if s.isUnwritten() {
		if first := change.AsStored(nil, schema, s.fill); first != nil {
			change = first
			needsTests = needsTests || !reflect.DeepEqual(first.MergePatch(), mergePatch)
		}
	}
	if !needsTests {
		return encodedPatch{types.MergePatchType, fields{"metadata": fields{"resourceVersion": version}, "status": mergePatch}}
	}
	return jsonPatch(s.base.obj.GetUID(), append(change.Operations(schema), statusedit.Operation{Op: "add", Path: "/metadata/resourceVersion", Value: version}))
}

// isUnwritten reports whether the base looks like an object that has no status yet.
func (s *statusWrite[T]) isUnwritten() bool {
	if s.kind.exact {
		return s.base.typed == nil
	}
	zero, err := s.kind.statusOf(s.kind.empty)
	return err == nil && statusedit.Diff(zero, s.base.typed) == nil
}

// send writes to the status subresource if the kind has one. If the answer suggests that the CRD has
// gained or lost it, send asks discovery again and takes the other path.
func (s *statusWrite[T]) send(ctx context.Context, patch client.Patch, change *statusedit.Edit, schema *statusedit.Schema) (reply T, err error) {
	if s.refused != nil && reflect.DeepEqual(patch, s.refused) {
		return reply, s.refusal
	}
	toSubresource, sent := s.kind.subresource.known(), time.Now()
	reply, err = s.patch(ctx, s.base.obj, patch, toSubresource)

	var suspect bool
	switch {
	case err != nil:
		// A 404 is more often a deletion, which a read rules out.
		suspect = apierrors.IsNotFound(err) && s.base.wasRead || apierrors.IsForbidden(err) && classify(err) == turnedAway
	case !toSubresource:
		shown, _ := s.kind.statusOf(reply) // checkReply reports an error
		suspect = len(change.Missing(shown, schema)) > 0
	}
	if suspect && s.kind.subresource.recheck(ctx, sent) != toSubresource {
		return s.patch(ctx, s.base.obj, patch, !toSubresource)
	}
	return reply, err
}

// checkReply reports whatever of the change the reply does not show. Sending it again would not help.
func (s *statusWrite[T]) checkReply(change *statusedit.Edit, reply T, schema *statusedit.Schema) error {
	if reply.GetUID() != s.base.obj.GetUID() {
		return fmt.Errorf("the reply is about another object, with the UID %q", reply.GetUID())
	}
	shown, err := s.kind.statusOf(reply)
	if err != nil {
		return err
	}
	s.object.learn(reply)
	if missing := change.Missing(shown, schema); len(missing) > 0 {
		err := fmt.Errorf("%s: %w", text.NameSome(missing), errStatusIgnored)
		// Discovery can lag behind a CRD that has just gained the subresource, so this gets a second attempt.
		if !s.kind.subresource.known() && reply.GetResourceVersion() == s.base.obj.GetResourceVersion() && s.object.isFirstAttempt() {
			return err
		}
		s.problem = err
	}
	s.setEdit(nil)
	return nil
}

// handleRefusal drops the edit, unless the server may only be missing fields that were not sent with it.
func (s *statusWrite[T]) handleRefusal(ctx context.Context, kind failureKind, err error) {
	switch {
	case kind == invalid && !s.readSchema:
		s.kind.schema.recheck(ctx, time.Now().Add(-time.Second))
		s.base, s.mustRead, s.readSchema = nil, true, true
		return
	case kind == invalid && s.fill == statusedit.FillRequired:
		s.fill = statusedit.FillAll // a validation rule may need a field that the schema does not require
		return
	case kind == tooLarge:
		err = fmt.Errorf("it makes the object too large to store; keep a status under 1 MiB: %w", err)
	}
	s.problem = fmt.Errorf("the change to %s is dropped: %w", text.NameSome(s.edit.Changed()), err)
	s.setEdit(nil)
}

// setEdit also shows runs what is still on its way.
func (s *statusWrite[T]) setEdit(edit *statusedit.Edit) {
	s.edit = edit
	s.mu.Lock()
	defer s.mu.Unlock()
	s.object.sent = nil
	if edit != nil {
		s.object.sent = []*statusedit.Edit{edit}
	}
}

// claimQueued marks the queued edit as sent, and returns all that are. If an earlier request's
// outcome is unknown it does so only if forced.
func (o *Object[T]) claimQueued(force bool) (sent []*statusedit.Edit, ok bool) {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	if len(o.sent) > 0 && !force {
		return nil, false
	}
	sent = append(slices.Clip(o.sent), o.queued)
	if o.queued != nil {
		o.sent, o.queued = sent, nil
	}
	return sent, true
}

// requeue puts back edits that are known not to have landed, so that the next attempt needs no read.
func (o *Object[T]) requeue(schema *statusedit.Schema) {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	for _, edit := range slices.Backward(o.sent) {
		o.queued = edit.Then(o.queued, schema)
	}
	o.sent = nil
}

func (o *Object[T]) learn(stored T) {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	o.learnLocked(stored)
}

func (o *Object[T]) isFirstAttempt() bool {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	return o.statusJob.failures == 0
}

package writeback

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

// These bound the requests that one attempt spends on finding which fields the server refuses, and
// then on finding which of those only need each other.
const maxRefusals, maxSpared = 12, 6

// statusWrite is one attempt to write an object's pending edits.
//
// It takes one request if the cache is current. After a conflict it reads the object and rebases.
// After a refusal it drops the fields at fault, which it may have to search for, and writes the rest.
type statusWrite[T client.Object] struct {
	*Writer[T]
	object *Object[T]
	// edit is what has neither landed nor been dropped, and groups are its top-level fields, in the
	// sets in which they will be sent.
	edit   *statusedit.Edit
	groups [][]string

	// base is what the next request is based on, or nil. Once mustRead is set, it comes from the server.
	base     *base[T]
	mustRead bool
	// readSchema is true once a refusal has made the attempt read the schema again.
	readSchema bool
	fill       statusedit.Fill

	conflicts, refusals int
	// refused is the last request that the server found invalid, and refusal its answer.
	refused client.Patch
	refusal error
	// suspects has the answer to each field that was refused on its own. spared counts those that have
	// since been left out of a request with all the others.
	suspects map[string]error
	spared   int
	// problems has a reason for each part of the edit that was dropped.
	problems []error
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
	for s.groups = [][]string{s.edit.Changed()}; s.edit != nil; {
		if err := s.step(ctx); err != nil {
			if classify(err) != unanswered {
				o.requeue(w.kind.schema.known())
			}
			if len(s.problems) > 0 {
				// What follows depends on err alone, so the other errors are only quoted.
				err = fmt.Errorf("%w; also, %s", err, errors.Join(s.problems...).Error())
			}
			return err
		}
	}
	if len(s.problems) > 0 {
		return droppedError{errors.Join(s.problems...)}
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

// step sends the first group, and decides what follows. An error ends the attempt.
func (s *statusWrite[T]) step(ctx context.Context) error {
	if len(s.groups) == 0 {
		s.regroupSuspects()
		return nil
	}
	if err := s.loadBase(ctx); err != nil {
		return err
	}
	group := s.groups[0]
	part := s.edit.Only(group)
	schema := s.schemaFor(ctx, part)
	if schema == nil && !s.base.wasRead && part.ChangesList() && part.Contends(s.base.typed) {
		s.base, s.mustRead = nil, true // only managed fields can name the keys, and a cache may strip those
		return nil
	}
	change := statusedit.Diff(s.base.typed, part.Rebase(s.base.typed, schema))
	patch := s.patchFor(change, schema)
	if patch == nil {
		s.complete(group)
		return nil
	}

	reply, err := s.send(ctx, patch, change, schema)
	if err == nil {
		return s.checkReply(group, change, reply, schema)
	}
	switch kind := classify(err); kind {
	case outdated:
		s.base, s.mustRead = nil, true
		if s.conflicts++; s.conflicts < conflictTries {
			return nil
		}
	case invalid, denied, tooLarge:
		s.refused, s.refusal = patch, err
		s.handleRefusal(ctx, kind, group, err)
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
	if b.wasRead = s.mustRead || b.obj.GetResourceVersion() == ""; b.wasRead {
		if b.obj, b.stored, err = s.kind.readStatus(ctx, b.obj); err != nil {
			return err
		}
		s.object.learn(b.obj)
	}
	if b.typed, err = s.kind.StatusOf(b.obj); err == nil {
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
		if change = change.AsStored(s.base.stored, schema, s.fill); change == nil {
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
			change, needsTests = first, needsTests || !reflect.DeepEqual(first.MergePatch(), mergePatch)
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
	zero, err := s.kind.StatusOf(s.kind.empty)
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
		shown, _ := s.kind.StatusOf(reply) // checkReply reports an error
		suspect = len(change.Missing(shown, schema)) > 0
	}
	if suspect && s.kind.subresource.recheck(ctx, sent) != toSubresource {
		return s.patch(ctx, s.base.obj, patch, !toSubresource)
	}
	return reply, err
}

// checkReply reports whatever of the change the reply does not show. Sending it again would not help.
func (s *statusWrite[T]) checkReply(group []string, change *statusedit.Edit, reply T, schema *statusedit.Schema) error {
	if reply.GetUID() != s.base.obj.GetUID() {
		return fmt.Errorf("the reply is about another object, with the UID %q", reply.GetUID())
	}
	shown, err := s.kind.StatusOf(reply)
	if err != nil {
		return err
	}
	s.object.learn(reply)
	if missing := change.Missing(shown, schema); len(missing) > 0 {
		err := fmt.Errorf("%s: %w", nameSome(missing), errStatusIgnored)
		// Discovery can lag behind a CRD that has just gained the subresource, so this gets a second attempt.
		if !s.kind.subresource.known() && reply.GetResourceVersion() == s.base.obj.GetResourceVersion() && s.object.isFirstAttempt() {
			return err
		}
		s.problems = append(s.problems, err)
	}
	s.base, s.refused = nil, nil
	s.complete(group)
	return nil
}

// handleRefusal narrows down which fields of the group the server refuses.
func (s *statusWrite[T]) handleRefusal(ctx context.Context, kind failureKind, group []string, err error) {
	s.refusals++
	blamed := blamedBy(err, group)
	switch {
	case s.spared > 0:
		s.groups = nil
	case s.refusals >= maxRefusals:
		s.drop(group, err)
	case kind == tooLarge:
		name, size := s.largestOf(group)
		s.drop([]string{name}, fmt.Errorf("it has %d bytes, which makes the object too large to store; keep a status under 1 MiB: %w", size, err))
	case len(blamed) > 0:
		s.drop(blamed, err)
	case kind == invalid && !s.readSchema:
		s.kind.schema.recheck(ctx, time.Now().Add(-time.Second))
		s.base, s.mustRead, s.readSchema = nil, true, true
	case kind == invalid && s.fill == statusedit.FillRequired:
		s.fill = statusedit.FillAll // a validation rule may need a field that the schema does not require
	case len(group) == 1:
		if s.suspects == nil {
			s.suspects = map[string]error{}
		}
		s.suspects[group[0]], s.groups, s.fill = err, s.groups[1:], statusedit.FillRequired
	default:
		half := len(group) / 2
		s.groups = slices.Replace(s.groups, 0, 1, group[:half:half], group[half:])
		s.fill = statusedit.FillRequired
	}
}

// regroupSuspects deals with what is left when all groups have been sent. A field may have been refused
// only for want of another, so all but one are sent together, for each one in turn, before any is dropped.
func (s *statusWrite[T]) regroupSuspects() {
	names := s.edit.Changed()
	if len(names) > 1 && s.spared < min(len(names), maxSpared) {
		s.groups = [][]string{slices.Delete(names, s.spared, s.spared+1)}
		s.spared++
		return
	}
	s.groups = [][]string{names}
	for _, name := range names {
		s.drop([]string{name}, s.suspects[name])
	}
}

func (s *statusWrite[T]) largestOf(names []string) (largest string, size int) {
	for _, name := range names {
		if data, _ := json.Marshal(s.edit.Value(name)); len(data) > size { // it was decoded from JSON
			largest, size = name, len(data)
		}
	}
	return largest, size
}

func (s *statusWrite[T]) drop(names []string, why error) {
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = "status." + name
	}
	s.problems = append(s.problems, fmt.Errorf("the change is dropped for %s: %w", nameSome(paths), why))
	s.complete(names)
}

// complete takes these fields, which are of the first group, out of the edit.
func (s *statusWrite[T]) complete(names []string) {
	rest := slices.DeleteFunc(slices.Clone(s.groups[0]), func(name string) bool {
		_, found := slices.BinarySearch(names, name)
		return found
	})
	if s.groups[0] = rest; len(rest) == 0 {
		s.groups = s.groups[1:]
	}
	s.fill = statusedit.FillRequired
	s.setEdit(s.edit.Without(names))
}

// setEdit also shows runs what is still on its way.
func (s *statusWrite[T]) setEdit(edit *statusedit.Edit) {
	s.edit = edit
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.object.sent = nil; edit != nil {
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

func nameSome(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

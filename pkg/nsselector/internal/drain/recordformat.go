package drain

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tenure-operator/tenure/internal/nsrecord"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

// The record is stored in clusters, so every later release must read this version.
const (
	dataKey       = "namespaces.json"
	formatVersion = 1
)

// capacity is the bytes that the entries may take: a ConfigMap's 1 MiB, less the text around them.
const capacity = 1<<20 - 64

type storedRecord struct {
	Version    int                `json:"version"`
	Namespaces membership.Entries `json:"namespaces"`
}

// encode gives one sorted line for each namespace, to be read and edited by people too.
func encode(e membership.Entries) (string, error) {
	text, err := json.MarshalIndent(storedRecord{Version: formatVersion, Namespaces: e}, "", "  ")
	return string(text) + "\n", err
}

// fill puts the entries into the ConfigMap, and the notes if there are any and they fit.
func fill(stored *corev1.ConfigMap, entries membership.Entries, notes nsrecord.Notes) error {
	notes.Dormant = slices.DeleteFunc(notes.Dormant, func(name string) bool {
		_, listed := entries[name]
		return !listed
	})
	text, err := encode(entries)
	if err != nil {
		return err
	}
	notesText, err := json.Marshal(notes)
	if err != nil {
		return err
	}
	if stored.Data == nil {
		stored.Data = map[string]string{}
	}
	stored.Data[dataKey] = text
	delete(stored.Data, nsrecord.NotesKey)
	if len(notes.Kinds)+len(notes.Dormant) > 0 && len(text)+len(notesText) <= capacity {
		stored.Data[nsrecord.NotesKey] = string(notesText)
		metav1.SetMetaDataLabel(&stored.ObjectMeta, nsrecord.Label, "true")
	}
	return nil
}

// decode takes blank text as an empty record. Without an error the result is not nil.
func decode(text string) (membership.Entries, error) {
	if strings.TrimSpace(text) == "" {
		return membership.Entries{}, nil
	}
	var stored storedRecord
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return nil, fmt.Errorf("its key %s is malformed; mend it, or remove it to start afresh: %w", dataKey, err)
	}
	if stored.Version != formatVersion {
		return nil, fmt.Errorf("its key %s has version %d, and this release reads %d; run the release that wrote it, or remove the key to start afresh",
			dataKey, stored.Version, formatVersion)
	}
	for name := range stored.Namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("its key %s lists %q, which is not a namespace name; remove that entry", dataKey, name)
		}
	}
	if stored.Namespaces == nil {
		return membership.Entries{}, nil
	}
	return stored.Namespaces, nil
}

// entryOverhead is the bytes that encode gives an entry besides its name and UID.
const entryOverhead = len(`    "": "",` + "\n")

var errFull = errors.New("the namespaces do not all fit in the record, so some would not drain after a restart; " +
	"a ConfigMap holds 1 MiB, which is enough for 9000 of any name; narrow the selection, or split it between deployments")

// CheckSize returns an error unless that many entries fit. textBytes is the length of all their names and UIDs.
func CheckSize(count, textBytes int) error {
	if textBytes+count*entryOverhead > capacity {
		return errFull
	}
	return nil
}

func entrySize(name string, uid types.UID) int { return len(name) + len(uid) + entryOverhead }

// trimToFit removes from e, last name first, what the stored record lacks and has no room for. It
// reports whether all did fit.
func trimToFit(e, stored membership.Entries) bool {
	excess := -capacity
	for name, uid := range e {
		excess += entrySize(name, uid)
	}
	if excess <= 0 {
		return true
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(e))) {
		if excess <= 0 {
			break
		}
		switch uid, listed := stored[name]; {
		case !listed:
			excess -= entrySize(name, e[name])
			delete(e, name)
		case uid == "":
			excess -= len(e[name])
			e[name] = ""
		}
	}
	return false
}

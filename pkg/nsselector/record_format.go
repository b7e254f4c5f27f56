package nsselector

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The record is stored in clusters, so every later release must read this version.
const (
	recordKey     = "namespaces.json"
	recordVersion = 1
)

// recordCapacity is the bytes that the entries may take: a ConfigMap's 1 MiB, less the text around them.
const recordCapacity = 1<<20 - 64

// recordEntries maps the name of each namespace served to its UID, which is empty if it was not known.
type recordEntries map[string]types.UID

type storedRecord struct {
	Version    int           `json:"version"`
	Namespaces recordEntries `json:"namespaces"`
}

// encode gives one sorted line for each namespace, to be read and edited by people too.
func (e recordEntries) encode() (string, error) {
	text, err := json.MarshalIndent(storedRecord{Version: recordVersion, Namespaces: e}, "", "  ")
	return string(text) + "\n", err
}

// decodeRecord takes blank text as an empty record. Without an error the result is not nil.
func decodeRecord(text string) (recordEntries, error) {
	if strings.TrimSpace(text) == "" {
		return recordEntries{}, nil
	}
	var stored storedRecord
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return nil, fmt.Errorf("its key %s is malformed; mend it, or remove it to start afresh: %w", recordKey, err)
	}
	if stored.Version != recordVersion {
		return nil, fmt.Errorf("its key %s has version %d, and this release reads %d; run the release that wrote it, or remove the key to start afresh",
			recordKey, stored.Version, recordVersion)
	}
	for name := range stored.Namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("its key %s lists %q, which is not a namespace name; remove that entry", recordKey, name)
		}
	}
	if stored.Namespaces == nil {
		return recordEntries{}, nil
	}
	return stored.Namespaces, nil
}

// entrySize is the bytes that encode gives one entry.
func entrySize(name string, uid types.UID) int {
	return len(name) + len(uid) + len("    \"\": \"\",\n")
}

// trimToFit removes from e, last name first, what the stored record lacks and has no room for.
func (e recordEntries) trimToFit(stored recordEntries) {
	excess := -recordCapacity
	for name, uid := range e {
		excess += entrySize(name, uid)
	}
	if excess <= 0 {
		return
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(e))) {
		if excess <= 0 {
			return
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
}

// differences returns the names whose entries differ between e and other.
func (e recordEntries) differences(other recordEntries) (names []string) {
	for name, uid := range e {
		if otherUID, listed := other[name]; !listed || otherUID != uid {
			names = append(names, name)
		}
	}
	for name := range other {
		if _, listed := e[name]; !listed {
			names = append(names, name)
		}
	}
	return names
}

package rig

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// WorkKind says what a piece of work was.
type WorkKind string

// The log messages with which the reference operator starts each piece of work.
const (
	Run       WorkKind = "Checking the Secret"
	Reconcile WorkKind = "Checking the Rotation"
	Cleanup   WorkKind = "Carrying out the deletion policy"
)

// Work is the record that a replica started a piece of work.
type Work struct {
	Kind WorkKind  `json:"msg"`
	Time time.Time `json:"ts"`
	UID  types.UID `json:"uid"`
	Term int64     `json:"term"`
	// Slot is when a Run was due.
	Slot time.Time `json:"slot"`
	// Child is the name of an object that the work made.
	Child string `json:"child"`
}

// Log is what a replica has written to standard error.
type Log struct {
	// Path is a file with all of it.
	Path  string
	kinds []WorkKind

	mu      sync.Mutex
	partial []byte
	work    []Work
}

// Write picks the records of work out of the JSON lines.
func (l *Log) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.partial = append(l.partial, data...)
	for {
		line, rest, complete := bytes.Cut(l.partial, []byte("\n"))
		if !complete {
			return len(data), nil
		}
		l.partial = rest
		var work Work
		if json.Unmarshal(line, &work) == nil && slices.Contains(l.kinds, work.Kind) {
			l.work = append(l.work, work)
		}
	}
}

// Work returns all records so far, in the order of the log.
func (l *Log) Work() []Work {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.work)
}

// Find returns the records of one kind for one object.
func (l *Log) Find(kind WorkKind, uid types.UID) []Work {
	var found []Work
	for _, work := range l.Work() {
		if work.Kind == kind && work.UID == uid {
			found = append(found, work)
		}
	}
	return found
}

// Text returns the whole log.
func (l *Log) Text() string {
	text, err := os.ReadFile(l.Path)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Tail returns the last few kilobytes of the log.
func (l *Log) Tail() string {
	text := l.Text()
	return text[max(len(text)-4000, 0):]
}

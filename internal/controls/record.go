package controls

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tenure-operator/tenure/internal/text"
)

const (
	// recordPrefix and a timer's name make the key of its [Record].
	recordPrefix = "handled.tenure.dev/"

	// All of an object's annotations share 256 KiB, so a record stays small.
	maxRequest, maxMessage = 128, 512
)

// Result is how far a timer has come with a request.
type Result string

const (
	// Accepted means that the run is waiting or under way. If it is interrupted, the object's next owner makes it again.
	Accepted Result = "Accepted"
	// Succeeded means that a timer's function returned nil.
	Succeeded Result = "Succeeded"
	// Failed means that it returned an error.
	Failed Result = "Failed"
	// Started is the result of a daemon.
	Started Result = "Started"
	// Enqueued is the result of a source.
	Enqueued Result = "Enqueued"
	// Withdrawn means that the request was removed while its run was waiting.
	Withdrawn Result = "Withdrawn"
)

// HasRun reports whether the request has had its run.
func (r Result) HasRun() bool { return r != Accepted && r != Withdrawn }

// Record is a timer's answer to the last request for it.
type Record struct {
	// Request is the request's value, or a hash of it if that is long.
	Request string    `json:"request"`
	Result  Result    `json:"result"`
	Message string    `json:"message,omitempty"`
	Time    time.Time `json:"time"`
}

// RecordKey returns the annotation in which a timer keeps its record.
func RecordKey(timer string) string { return recordPrefix + timer }

// IsRecord reports whether key is that of any timer's record.
func IsRecord(key string) bool { return strings.HasPrefix(key, recordPrefix) }

// NewRecord returns the value of a record's annotation.
func NewRecord(request string, result Result, message string, at time.Time) string {
	message = text.Clip(message, maxMessage)
	// Only a year above 9999 cannot be encoded.
	data, _ := json.Marshal(Record{Request: Shorten(request), Result: result, Message: message, Time: at.UTC().Truncate(time.Second)})
	return string(data)
}

// Shorten returns a request as a [Record] has it.
func Shorten(request string) string {
	if len(request) <= maxRequest && utf8.ValidString(request) {
		return request
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(request)))
}

// Answer returns a timer's record if that is about this request. A damaged one is about none.
func Answer(annotations map[string]string, timer, request string) (record Record, ok bool) {
	record, ok = LastRecord(annotations, timer)
	return record, ok && record.Request == Shorten(request)
}

// LastRecord returns a timer's record, unless that is missing or damaged.
func LastRecord(annotations map[string]string, timer string) (record Record, ok bool) {
	err := json.Unmarshal([]byte(annotations[RecordKey(timer)]), &record)
	return record, err == nil && record.Result != ""
}

// Answers returns the records that are about this request, by the names of their timers.
func Answers(annotations map[string]string, request string) map[string]Record {
	records := map[string]Record{}
	for key := range annotations {
		if timer, isRecord := strings.CutPrefix(key, recordPrefix); isRecord {
			if record, ok := Answer(annotations, timer, request); ok {
				records[timer] = record
			}
		}
	}
	return records
}

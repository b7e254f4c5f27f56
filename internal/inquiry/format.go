package inquiry

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	roleLabel, role = "tenure.dev/role", "question"
	questionKey     = "tenure.dev/question"
	// answerPrefix and a random name make the key of one process's answers.
	answerPrefix = "answer.tenure.dev/"

	// maxQuestion has room for the longest kind, namespace and name.
	maxQuestion = 2048
	// MaxText is the most bytes of an error or a sentence in an answer.
	MaxText = 1024
)

// Question asks about one object. The zero value asks every timer for its counts.
type Question struct {
	// Kind has the group too.
	Kind      string    `json:"kind,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	UID       types.UID `json:"uid,omitempty"`
}

// Key returns the object's.
func (q Question) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: q.Namespace, Name: q.Name}
}

// Answer is what one timer on one replica says. It has Task or Counts, as the question does or does not name an object.
type Answer struct {
	// Lease is the name of the timer's own.
	Lease   string  `json:"lease"`
	Replica string  `json:"replica"`
	Task    *Task   `json:"task,omitempty"`
	Counts  *Counts `json:"counts,omitempty"`
}

// Counts are one replica's.
type Counts struct {
	Tasks   int `json:"tasks"`
	Failing int `json:"failing"`
	Paused  int `json:"paused"`
	// Shards of the timer's AllShards are counted here. An operator with no shards has one.
	Shards    int `json:"shards"`
	AllShards int `json:"allShards"`
}

// Task is the state of one timer's work for one object.
type Task struct {
	Reason Reason `json:"reason"`
	// Message is one sentence that says what the task waits for.
	Message string `json:"message"`
	// Since is when the replica began to serve the object. It knows no run before then, unless the object records one.
	Since   time.Time `json:"since,omitzero"`
	LastRun *Run      `json:"lastRun,omitempty"`
	NextRun time.Time `json:"nextRun,omitzero"`
	// Failures counts the failed runs since the last success.
	Failures int `json:"failures,omitempty"`
	// Error is why the schedule, the last run or the last write failed.
	Error string `json:"error,omitempty"`
	// Warning is a problem that does not hold the task up.
	Warning string `json:"warning,omitempty"`
}

// Run is how and when a run ended.
type Run struct {
	Result Result    `json:"result"`
	Time   time.Time `json:"time,omitzero"`
}

// Result is how a run ended.
type Result string

// The values of Result. `kubectl tenure explain --help` says what each means.
const (
	Succeeded Result = "Succeeded"
	Failed    Result = "Failed"
	Cancelled Result = "Cancelled"
	Skipped   Result = "Skipped"
	Enqueued  Result = "Enqueued"
	Recorded  Result = "Recorded"
)

// Reason is what a task waits for, in one word.
type Reason string

// The values of Reason. `kubectl tenure explain --help` says what each means.
const (
	Scheduled   Reason = "Scheduled"
	Running     Reason = "Running"
	Stuck       Reason = "Stuck"
	Paused      Reason = "Paused"
	Window      Reason = "Window"
	Limiter     Reason = "Limiter"
	Backoff     Reason = "Backoff"
	Parked      Reason = "Parked"
	Backlog     Reason = "Backlog"
	Delayed     Reason = "Delayed"
	Writing     Reason = "Writing"
	BadSchedule Reason = "BadSchedule"
	Unscheduled Reason = "Unscheduled"

	Unmatched           Reason = "Unmatched"
	Deleting            Reason = "Deleting"
	NotCached           Reason = "NotCached"
	NamespaceUnselected Reason = "NamespaceUnselected"
	NamespaceDraining   Reason = "NamespaceDraining"
	NamespaceDegraded   Reason = "NamespaceDegraded"
	Starting            Reason = "Starting"
	Stopping            Reason = "Stopping"

	// The plugin gives these when no replica has answered.
	Frozen     Reason = "Frozen"
	NoOperator Reason = "NoOperator"
	Unanswered Reason = "Unanswered"
)

func (q Question) lease() *coordinationv1.Lease {
	text, _ := json.Marshal(q) // it has only text
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "tenure-question-", Labels: map[string]string{roleLabel: role}, Annotations: map[string]string{questionKey: string(text)},
	}}
}

func questionIn(lease *coordinationv1.Lease) (q Question, ok bool) {
	text := lease.Annotations[questionKey]
	if len(text) > maxQuestion {
		return q, false
	}
	err := json.Unmarshal([]byte(text), &q)
	return q, err == nil
}

func answersIn(lease *coordinationv1.Lease) (all []Answer) {
	for _, key := range slices.Sorted(maps.Keys(lease.Annotations)) {
		var answers []Answer
		if strings.HasPrefix(key, answerPrefix) && json.Unmarshal([]byte(lease.Annotations[key]), &answers) == nil {
			all = append(all, answers...)
		}
	}
	return all
}

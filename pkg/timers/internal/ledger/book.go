package ledger

import (
	"sync/atomic"

	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/pkg/timers/internal/deferring"
	"github.com/tenure-operator/tenure/pkg/timers/internal/instruments"
	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
)

// Reporter is a [reporter.Reporter].
type Reporter interface {
	Log(reporter.Line)
	Record(reporter.Event)
	Flush()
}

// Book is what the ledgers of a timer share.
type Book struct {
	metrics   *instruments.Set
	reporter  Reporter
	lastError atomic.Pointer[error]
}

// NewBook returns a Book that has seen no error.
func NewBook(metrics *instruments.Set, reporter Reporter) *Book {
	return &Book{metrics: metrics, reporter: reporter}
}

// Open returns an empty Ledger. Its methods must be called with mu held.
func (b *Book) Open(mu *deferring.Mutex) *Ledger { return &Ledger{book: b, mu: mu} }

// LastError returns the latest failure in any ledger, or nil.
func (b *Book) LastError() error { return ptr.Deref(b.lastError.Load(), nil) }

// SetLastError notes a failure.
func (b *Book) SetLastError(err error) { b.lastError.Store(&err) }

// Flush sends the reports that were held back, for a timer that is stopping.
func (b *Book) Flush() { b.reporter.Flush() }

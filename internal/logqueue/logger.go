package logqueue

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenure-operator/tenure/internal/serial"
)

// Each message is written at most linesPerPeriod times in a period. One more line counts the rest.
const (
	linesPerPeriod = 20
	period         = 10 * time.Second
)

// Logger is a logger whose methods never block. Messages must be constants, since the rate is
// bounded for each. The zero value discards all lines until SetOutput is called.
type Logger struct {
	mu     sync.Mutex
	output logr.Logger
	queue  *serial.Queue[func()]
	counts map[topic]int
	timer  *time.Timer // ends the period; nil while counts is empty
}

type topic struct {
	message string
	level   int
}

// SetOutput says where the lines go. Call it once.
func (l *Logger) SetOutput(output logr.Logger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.output, l.counts = output, map[topic]int{}
	l.queue = &serial.Queue[func()]{Deliver: func(write func()) { write() }}
}

// Info is logr's Info.
func (l *Logger) Info(message string, keysAndValues ...any) {
	l.post(topic{message, 0}, func() { l.output.Info(message, keysAndValues...) })
}

// Debug is logr's V(1).Info.
func (l *Logger) Debug(message string, keysAndValues ...any) {
	l.post(topic{message, 1}, func() { l.output.V(1).Info(message, keysAndValues...) })
}

// Error is logr's Error.
func (l *Logger) Error(err error, message string, keysAndValues ...any) {
	l.post(topic{message, 0}, func() { l.output.Error(err, message, keysAndValues...) })
}

// Flush ends the period, and returns once all lines are written or ctx ends.
func (l *Logger) Flush(ctx context.Context) {
	if l.queue != nil {
		l.endPeriod()
		l.queue.Wait(ctx)
	}
}

func (l *Logger) post(about topic, write func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queue == nil {
		return
	}
	l.counts[about]++
	if l.counts[about] <= linesPerPeriod {
		l.queue.Post(write)
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(period, l.endPeriod)
	}
}

func (l *Logger) endPeriod() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for about, count := range l.counts {
		if count > linesPerPeriod {
			l.queue.Post(func() {
				l.output.V(about.level).Info("Left out repeated log lines", "message", about.message, "count", count-linesPerPeriod)
			})
		}
	}
	clear(l.counts)
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

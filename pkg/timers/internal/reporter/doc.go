// Package reporter sends the log lines and Events that a timer has for single objects, at a bounded rate.
//
// When one backend fails, every object fails with it. client-go sends each Event on a goroutine of its
// own, so an Event for each object would flood the API server. A [Reporter] passes on what its [Budget]
// allows, counts the rest, and sends a summary a few seconds later.
//
// A Reporter has its own lock, and holds none while it calls the logger or the recorder. Those are the
// adopter's code, so its callers should hold no lock either.
package reporter

// Package duequeue runs jobs at their deadlines on a bounded pool of workers.
//
// A [Clock] gives deadlines their meaning, an [Alarm] calls a function at one, and a [Pool] orders
// many and runs those that are due. [Lines] lets jobs wait for a rate limiter without a goroutine each.
// The package knows nothing of Kubernetes or of schedules.
//
// Pool and Alarm each have their own lock, and release it before they run a job or ring. Callers may
// therefore hold a lock of their own when they call either, and take the same lock in a job.
package duequeue

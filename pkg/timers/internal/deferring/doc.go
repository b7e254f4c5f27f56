// Package deferring has a lock that can put off calls until it is released. Code that holds the scheduler's
// lock uses that for the adopter's code: loggers, Event recorders and Schedule.Next.
package deferring

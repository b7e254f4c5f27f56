// Package tokens lets jobs wait in line for the tokens of rate limiters, with no goroutine for each.
//
// A line reserves one token at a time. So the lines of several timers take turns at a limiter that they
// share, also with callers of its Wait, and a job that leaves its line costs no token.
//
// [Lines] has one lock. Callers may hold a lock of their own, which the wake function must not take.
package tokens

// Package requests decides when each of a Selector's requests may be sent.
//
// A [Limiter] bounds the requests that await an answer, and those that await a connection. A
// [Pacer] bounds the rate of requests that repeat, such as retries.
//
// The package sends nothing itself. Each type has one lock, and calls no other code under it.
package requests

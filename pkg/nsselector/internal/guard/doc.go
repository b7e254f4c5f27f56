// Package guard keeps the operator's RoleBinding in each namespace for as long as the operator needs it.
//
// It pins the binding with a finalizer, and releases it when the binding is revoked, or when a
// namespace that is leaving has nothing left to finalize. That finalizer is all that the package writes.
//
// Each namespace has a pin with its own goroutine and lock. No other code is called under that lock.
package guard

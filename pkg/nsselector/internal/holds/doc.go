// Package holds says which finalizers keep a deselected namespace watched, and collects the objects that have them.
//
// A [Registry] replaces its [Set] atomically, so the package has no lock. It makes no requests.
package holds

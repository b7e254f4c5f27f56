// Package term says whether this replica may work on a key, and counts the work that it has admitted.
//
// A [Term] is one unbroken period in which work may run. An [Owner] maps keys to terms. Reconciles,
// timer runs and fenced writes all ask an Owner, so none of them knows how the keys are divided among
// replicas. [Sequence] is the Owner of a replica that has either every key or none, and [Shards] that of
// one that has a share.
//
// The package makes no request and calls no adopter's code. A Term's lock is the innermost of all:
// while it is held, only contexts are cancelled.
package term

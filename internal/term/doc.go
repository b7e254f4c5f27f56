// Package term says whether this replica may work on a key, and counts the work that it has admitted.
//
// A [Term] is one unbroken period in which work may run. An [Owner] maps keys to terms. Reconciles,
// timer runs and fenced writes all ask an Owner, so none of them knows how the keys are divided among
// replicas. [Sequence] is the Owner of a replica that has either every key or none, and [Shards] that of
// one that has a share.
//
// A stop has two steps. The end of a Runnable's context means "start nothing new". Work that is under way
// runs on a context from [WithGrace], which ends a grace later, or at once if the term is aborted.
//
// The package makes no request and calls no adopter's code. A Term's lock is the innermost of all:
// while it is held, only contexts are cancelled.
package term

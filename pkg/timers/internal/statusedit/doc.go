// Package statusedit records what a run changed in a status, and replays that change onto a status
// that other writers have changed too.
//
// An [Edit] is made by [Diff], composed by [Edit.Then] and replayed by [Edit.Rebase]. Replaying keeps
// two promises: it keeps what only another writer changed, and each value of the result is one that
// some writer wrote. A condition, a list without keys and whatever the [Schema] calls atomic each
// count as one value.
//
// Everything here is a pure function of JSON values, linear in their size. Values are shared between
// arguments and results, and must never be modified.
package statusedit

// Package ledger turns what happens to tasks into all that an operator sees of it: the counts and the last error
// in Status, the metrics that go with them, log lines and Events.
//
// A [Book] lasts for one call of Start, and is safe for concurrent use. Each scheduler opens a [Ledger] in it.
// A Ledger has no lock: its scheduler's lock guards it, and what it logs and records goes out once that is released.
package ledger

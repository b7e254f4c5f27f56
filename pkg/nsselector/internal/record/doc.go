// Package record keeps the list of served namespaces in a ConfigMap, so that drains outlast a restart.
//
// Every replica watches the ConfigMap and passes its entries to the membership. The leader also writes
// it or, if the cache follows shards, each replica writes the entries of its own. That ConfigMap is the only object that the package touches.
//
// Record.mu guards the record's failures. It comes before the membership's lock, and is never held
// during a request.
package record

// Package lease reads, writes and watches Leases, for a peer and for the kubectl plugin.
//
// It decides nothing: package election says what to write and when. It touches only Leases, holds
// no lock, and bounds every request with a timeout.
package lease

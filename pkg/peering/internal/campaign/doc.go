// Package campaign takes part in an election. It gives the state machines of internal/election their
// requests (campaign.go, group.go), and keeps a replica's terms in line with their decisions (loop.go).
//
// One goroutine runs the [Loop] and owns its state. Requests, the wait for the cache (cachewait.go) and the
// wait for the manager run on others and post their results, so the loop waits for neither the network
// nor the adopter's code.
package campaign

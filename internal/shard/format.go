package shard

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// formatVersion changes only if a reader of this version would misread what is written. Such a
// reader then takes no shard, and waits for the lock.
const formatVersion = 1

// storedAssignment is stored in clusters and read by other versions. Add to it; never change a field.
type storedAssignment struct {
	Version    int            `json:"version"`
	Count      int            `json:"count"`
	By         Key            `json:"by"`
	Hash       string         `json:"hash"`
	Singletons string         `json:"singletons,omitempty"`
	Group      string         `json:"group"`
	LockUID    string         `json:"lockUID"`
	Closed     bool           `json:"closed,omitempty"`
	Term       int64          `json:"term"`
	Members    []storedMember `json:"members,omitempty"`
	Crashed    []string       `json:"crashed,omitempty"`
}

type storedMember struct {
	Instance  string `json:"instance"`
	Identity  string `json:"identity"`
	Epoch     uint32 `json:"seat"`
	Seconds   int32  `json:"seconds"`
	Available bool   `json:"available,omitempty"`
	// Shards are listed under their terms.
	Shards map[int64][]int `json:"shards,omitempty"`
}

// Encode returns the text that stores a.
func (a *Assignment) Encode() string {
	shards := map[string]map[int64][]int{}
	for number, grant := range a.Grants {
		if shards[grant.Owner] == nil {
			shards[grant.Owner] = map[int64][]int{}
		}
		shards[grant.Owner][grant.Term] = append(shards[grant.Owner][grant.Term], number)
	}
	stored := storedAssignment{
		Version: formatVersion, Count: a.Count, By: a.By, Hash: Hash, Singletons: a.Singletons,
		Group: a.Group, LockUID: a.LockUID, Closed: a.Closed, Term: a.Term, Crashed: a.Crashed,
	}
	for _, m := range a.Members {
		stored.Members = append(stored.Members, storedMember{
			Instance: m.Instance, Identity: m.Identity, Epoch: m.Epoch, Seconds: int32(m.Duration / time.Second),
			Available: m.Available, Shards: shards[m.Instance],
		})
	}
	text, _ := json.Marshal(stored) //nolint:errchkjson // strings and integers always encode
	return string(text)
}

// DecodeAssignment reads what [Assignment.Encode] wrote.
func DecodeAssignment(text string) (*Assignment, error) {
	var stored storedAssignment
	switch err := json.Unmarshal([]byte(text), &stored); {
	case err != nil:
		return nil, err
	case stored.Version != formatVersion:
		return nil, fmt.Errorf("its version is %d, and this release knows %d", stored.Version, formatVersion)
	case stored.Hash != Hash:
		return nil, fmt.Errorf("its hash is %q, and this release knows %q", stored.Hash, Hash)
	case stored.By != ByNamespace && stored.By != ByObject:
		return nil, fmt.Errorf("it divides keys by %q", stored.By)
	case stored.Count < 1 || stored.Count > MaxCount:
		return nil, fmt.Errorf("its count is %d", stored.Count)
	}

	a := NewAssignment(Settings{Layout: Layout{Count: stored.Count, By: stored.By}, Singletons: stored.Singletons})
	a.Group, a.LockUID, a.Closed, a.Term = stored.Group, stored.LockUID, stored.Closed, stored.Term
	a.Crashed = stored.Crashed
	for _, m := range stored.Members {
		if err := a.addStored(m); err != nil {
			return nil, err
		}
	}
	if a.Closed && a.HasOwners() {
		return nil, errors.New("it is closed, yet shards have owners")
	}
	return a, nil
}

func (a *Assignment) addStored(m storedMember) error {
	if m.Instance == "" || m.Seconds <= 0 || a.Member(m.Instance) != nil {
		return fmt.Errorf("its member %q is incomplete or listed twice", m.Instance)
	}
	a.Members = append(a.Members, Member{
		Instance: m.Instance, Identity: m.Identity, Epoch: m.Epoch, Duration: time.Duration(m.Seconds) * time.Second, Available: m.Available,
	})
	for term, numbers := range m.Shards {
		for _, number := range numbers {
			if number < Leader || number >= a.Count || a.Grant(number).Owner != "" || term < 1 || term > a.Term {
				return fmt.Errorf("its shard %d of term %d is out of range or has two owners", number, term)
			}
			a.grants[number-Leader] = Grant{Owner: m.Instance, Term: term}
		}
	}
	return nil
}

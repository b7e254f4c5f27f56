package peering

import (
	"cmp"
	"fmt"
	"strings"
)

// MarshalText implements [encoding.TextMarshaler].
func (e TermEnd) MarshalText() ([]byte, error) { return []byte(e), nil }

// UnmarshalText accepts "exit" and "pause", in any letter case. Empty text, as from an unset variable in a
// manifest, keeps the program's choice.
func (e *TermEnd) UnmarshalText(text []byte) error {
	value := TermEnd(strings.ToLower(strings.TrimSpace(string(text))))
	if !value.isValid() {
		return fmt.Errorf(`peering: OnTermEnd is %q; use "exit" or "pause"`, text)
	}
	*e = cmp.Or(value, *e)
	return nil
}

// MarshalText implements [encoding.TextMarshaler].
func (b ShardBy) MarshalText() ([]byte, error) {
	if shardKeys[b] == "" {
		return nil, fmt.Errorf("peering: ShardBy is %d; use ShardByNamespace or ShardByObject", b)
	}
	return []byte(shardKeys[b]), nil
}

// UnmarshalText accepts "namespace" and "object", in any letter case. Empty text keeps the program's choice.
func (b *ShardBy) UnmarshalText(text []byte) error {
	name := strings.ToLower(strings.TrimSpace(string(text)))
	if name == "" {
		return nil
	}
	for by, key := range shardKeys {
		if name == string(key) {
			*b = by
			return nil
		}
	}
	return fmt.Errorf(`peering: ShardBy is %q; use "namespace" or "object"`, text)
}

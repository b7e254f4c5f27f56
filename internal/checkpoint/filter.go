package checkpoint

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

// filter is a Bloom filter of a fixed size. It finds every key that was added, and the more of those there
// are, the more others too. An object that is found by mistake may get one run too many.
type filter []byte

// The filters of all shards together have totalFilterSize bytes, within these bounds for each.
const minFilterSize, maxFilterSize, totalFilterSize = 16, 2 << 10, 8 << 10

func newFilter(shards int) filter {
	return make(filter, min(max(totalFilterSize/max(shards, 1), minFilterSize), maxFilterSize))
}

// bits returns the three positions of a key.
func (f filter) bits(key uint64) [3]uint64 {
	var encoded [8]byte
	binary.LittleEndian.PutUint64(encoded[:], key)
	sum, size := xxhash.Sum64(encoded[:]), uint64(8*len(f))
	const mask = 1<<21 - 1
	return [3]uint64{sum & mask % size, sum >> 21 & mask % size, sum >> 42 & mask % size}
}

func (f filter) add(key uint64) {
	for _, bit := range f.bits(key) {
		f[bit/8] |= 1 << (bit % 8)
	}
}

func (f filter) has(key uint64) bool {
	if len(f) == 0 {
		return false
	}
	for _, bit := range f.bits(key) {
		if f[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}

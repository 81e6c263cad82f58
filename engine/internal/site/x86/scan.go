package x86

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// FarBranches yields the offset and the target's offset of all that would be a jump, branch or call with a 32-bit
// displacement if an instruction started there. It is much quicker than decoding, and misses none.
func FarBranches(code []byte) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for _, first := range []byte{0xe8, 0xe9, 0x0f} {
			for at := 0; ; at++ {
				skip := bytes.IndexByte(code[at:], first)
				if at += skip; skip < 0 || at+JumpLen > len(code) {
					break
				}
				end := at + JumpLen
				if first == 0x0f {
					if end++; code[at+1]&0xf0 != 0x80 || end > len(code) {
						continue
					}
				}
				if !yield(at, end+int(int32(binary.LittleEndian.Uint32(code[end-4:])))) {
					return
				}
			}
		}
	}
}

// ShortBranches is FarBranches for 8-bit displacements.
func ShortBranches(code []byte) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for at := range len(code) - 1 {
			if oneByte[code[at]] == 'j' && !yield(at, at+ShortJumpLen+int(int8(code[at+1]))) {
				return
			}
		}
	}
}

package wire

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// A chunk often has only a few dozen rows, too few to pay for a Huffman table. An exponential Golomb code needs none.
// With order k, a value whose length exceeds k bits by n is n zeros, a one, and then its bits below the leading one;
// a shorter value is a one and k bits. Bits fill bytes from the low end, after one byte that holds k.

// golombMaxBits keeps every code within one unaligned 64-bit load.
const golombMaxBits = 28

// golombOrder returns the best order for values and the resulting size in bytes.
func golombOrder(values []uint64) (order, size int) {
	var lengths [65]int
	longest := 0
	for _, v := range values {
		n := bits.Len64(v)
		lengths[n]++
		longest = max(longest, n)
	}
	size = math.MaxInt
	if longest > golombMaxBits {
		return 0, size
	}
	for k := 0; k <= longest; k++ {
		total := 0
		for length, count := range lengths[:longest+1] {
			total += count * (k + max(1, 2*(length-k)))
		}
		if bytes := 1 + (total+7)/8; bytes < size {
			order, size = k, bytes
		}
	}
	return order, size
}

func appendGolomb(b []byte, values []uint64, order int) []byte {
	b = append(b, byte(order))
	var pending uint64
	held := 0
	for _, v := range values {
		zeros := bits.Len64(v >> order)
		width := order + max(0, zeros-1)
		pending |= (v&(1<<width-1)<<1 | 1) << (zeros + held)
		for held += zeros + 1 + width; held >= 8; held -= 8 {
			b = append(b, byte(pending))
			pending >>= 8
		}
	}
	if held > 0 {
		b = append(b, byte(pending))
	}
	return b
}

func readGolomb(values []uint64, data []byte) bool {
	if len(data) == 0 {
		return false
	}
	order, at := int(data[0]), 8
	for i := range values {
		rest := data[min(at/8, len(data)):]
		if len(rest) < 8 {
			var padded [8]byte
			copy(padded[:], rest)
			rest = padded[:]
		}
		word := binary.LittleEndian.Uint64(rest) >> (at % 8)
		zeros := bits.TrailingZeros64(word)
		if zeros+order > golombMaxBits {
			return false
		}
		width := order + max(0, zeros-1)
		values[i] = word>>(zeros+1)&(1<<width-1) | uint64(min(zeros, 1))<<width
		at += zeros + 1 + width
	}
	return at <= 8*len(data)
}

package engine

import (
	"encoding/binary"
	"errors"
)

// A Sample is what a program passed to xtop_output_sample, with all that an unwinder needs. Its bytes are the record's.
type Sample struct {
	Data         []byte
	Registers    []uint64 // the context: struct pt_regs, or user_pt_regs on arm64
	StackAddress uint64
	Stack        []byte
}

// ParseSample takes apart a record that xtop_output_sample wrote.
func ParseSample(record []byte) (Sample, error) {
	errNoSample := errors.New("the record is not a whole sample")
	var h struct {
		DataSize, RegisterCount uint32
		StackAddress, StackSize uint64
	}
	size, err := binary.Decode(record, binary.LittleEndian, &h)
	if err != nil {
		return Sample{}, errNoSample
	}
	rest := record[size:]
	registersAt := (uint64(h.DataSize) + 7) &^ 7
	stackAt := registersAt + 8*uint64(h.RegisterCount)
	if stackAt > uint64(len(rest)) || h.StackSize > uint64(len(rest))-stackAt {
		return Sample{}, errNoSample
	}
	s := Sample{rest[:h.DataSize], make([]uint64, h.RegisterCount), h.StackAddress, rest[stackAt:][:h.StackSize]}
	for i := range s.Registers {
		s.Registers[i] = binary.LittleEndian.Uint64(rest[int(registersAt)+8*i:])
	}
	return s, nil
}

package convert

import "encoding/binary"

// A message is a protocol buffer being written. The generated code for OTLP and Perfetto would add megabytes to the
// binary, and milliseconds to every start, for the few dozen fields used here.
type message []byte

const (
	wireVarint  = 0
	wireFixed64 = 1
	wireBytes   = 2
)

func (m message) tag(field, wire int) message { return binary.AppendUvarint(m, uint64(field<<3|wire)) }

func (m message) int(field int, v int64) message {
	return binary.AppendUvarint(m.tag(field, wireVarint), uint64(v))
}

func (m message) index(field, v int) message { return m.int(field, int64(v)) }

func (m message) fixed(field int, v int64) message {
	return binary.LittleEndian.AppendUint64(m.tag(field, wireFixed64), uint64(v))
}

func (m message) text(field int, s string) message {
	return append(binary.AppendUvarint(m.tag(field, wireBytes), uint64(len(s))), s...)
}

// child adds a message, or packed numbers.
func (m message) child(field int, child message) message {
	return append(binary.AppendUvarint(m.tag(field, wireBytes), uint64(len(child))), child...)
}

// pack adds a number to a packed field's contents.
func (m message) pack(v int64) message { return binary.AppendUvarint(m, uint64(v)) }

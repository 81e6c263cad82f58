package engine

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
)

// A Print is what one call of bpf_printk wrote.
type Print struct {
	PID, TID int
	Time     int64  // nanoseconds on CLOCK_MONOTONIC
	Text     string // as the program made it, so with any control characters
}

// ReadPrints calls each with what programs have printed since the last call, and returns how many prints have been lost in all.
func (in *Instance) ReadPrints(each func(Print)) (lost uint64) {
	if in.inKernel != nil {
		in.readKernelPrints(each)
		return 0
	}
	in.prints.Read(func(record []byte) {
		if p, ok := parsePrint(record); ok {
			each(p)
		}
	})
	return in.prints.Lost()
}

// printHeader is struct print of the helpers.
type printHeader struct {
	TID, PID               uint32
	Time                   int64
	FormatSize, ValueCount uint32
	Strings                uint64
	Values                 [12]uint64
}

const printedString = 256 // bytes

var conversion = regexp.MustCompile(`(?s)%%|%([-+ 0-9l]*)(p[ku]s|p[iI][46]|p[KxBsS]|.)`)

func cString(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}

func parsePrint(record []byte) (Print, bool) {
	var h printHeader
	size, err := binary.Decode(record, binary.LittleEndian, &h)
	if err != nil || int(h.FormatSize) > len(record)-size || int(h.ValueCount) > len(h.Values) {
		return Print{}, false
	}
	format, texts := cString(record[size:][:h.FormatSize]), record[size+int(h.FormatSize):]
	text := sprintf(format, h.Values[:h.ValueCount], func(i int) (text string) {
		if h.Strings>>i&1 != 0 && len(texts) >= printedString {
			text, texts = cString(texts[:printedString]), texts[printedString:]
		}
		return text
	})
	return Print{int(h.PID), int(h.TID), h.Time, text}, true
}

// sprintf asks textOf for what each value points to, in their order.
func sprintf(format string, values []uint64, textOf func(index int) string) string {
	next := 0
	return conversion.ReplaceAllStringFunc(format, func(written string) string {
		if written == "%%" {
			return "%"
		} else if next == len(values) {
			return written
		}
		parts, value, text := conversion.FindStringSubmatch(written), values[next], textOf(next)
		next++
		return convert(parts[1], parts[2], value, text)
	})
}

var flagsAndWidth = regexp.MustCompile(`^[-+ 0]*([1-9][0-9]{0,2})?`)

// convert formats one value as the kernel's printf does.
func convert(modifiers, verb string, value uint64, text string) string {
	prefix, signed := "%"+flagsAndWidth.FindString(modifiers), int64(value)
	if !strings.Contains(modifiers, "l") && verb[0] != 'p' {
		value, signed = uint64(uint32(value)), int64(int32(value))
	}
	switch verb {
	case "d", "i":
		return fmt.Sprintf(prefix+"d", signed)
	case "u":
		return fmt.Sprintf(prefix+"d", value)
	case "x", "X":
		return fmt.Sprintf(prefix+verb, value)
	case "c":
		return fmt.Sprintf(prefix+"s", []byte{byte(value)})
	case "s", "pks", "pus":
		return fmt.Sprintf(prefix+"s", text)
	}
	if verb[0] == 'p' {
		return fmt.Sprintf("%016x", value)
	}
	return "%" + modifiers + verb
}

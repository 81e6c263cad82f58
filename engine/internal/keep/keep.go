// Package keep copies between live maps and the tables of a store. It only reads a map that programs are using, and
// they neither wait for it nor do anything for it.
//
// A table has a hash map's keys, an array's indexes whose values are not zero, or the offsets of pieces of global data.
// An entry's value is that of each slot or CPU in turn, without those at the end that are zero.
package keep

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/store"
)

var le = binary.LittleEndian

func isArray(spec *ebpf.MapSpec) bool {
	return spec.Type == ebpf.Array || spec.Type == ebpf.PerCPUArray
}

func isSection(spec *ebpf.MapSpec) bool { return strings.HasPrefix(spec.Name, ".") }

// Wanted reports whether a map has state that is worth keeping. A name that starts with _ says that it has not.
func Wanted(m *ebpf.MapSpec, frozen bool) bool {
	passing := []ebpf.MapType{ebpf.RingBuf, ebpf.PerfEventArray, ebpf.ProgramArray}
	return !frozen && !strings.HasPrefix(m.Name, "_") && !slices.Contains(passing, m.Type)
}

// Possible reports whether maps of a type can be kept.
func Possible(spec *ebpf.MapSpec) bool {
	return isArray(spec) || slices.Contains([]ebpf.MapType{ebpf.Hash, ebpf.PerCPUHash, ebpf.LRUHash, ebpf.LRUCPUHash}, spec.Type)
}

// A Map is a live map.
type Map interface {
	// Load puts a table's entries in the map, which is new and not in use. It returns how many found it full.
	Load(t *store.Table) (dropped int, err error)
	// Copy brings the table up to date. It returns how many entries it has left as they were, since they kept changing.
	Copy(t *store.Table) (unsteady int, err error)
}

// What reading an entry can come to, besides its value.
var (
	errAbsent   = errors.New("the key is absent")
	errUnsteady = errors.New("the value keeps changing")
)

// A pass is one Copy.
type pass struct {
	*store.Table
	sparse   bool // zeros are left out
	unsteady int
	err      error
}

// take notes the outcome of reading a key, whose entry is e or nil, and reports whether the table is up to date on it.
func (p *pass) take(e *store.Entry, key, value []byte, note uint64, err error) bool {
	switch {
	case errors.Is(err, errAbsent), err == nil && p.sparse && len(value) == 0:
		p.Delete(e)
	case err == nil && e == nil:
		p.Put(key, value).Note = note
	case err == nil:
		p.Set(e, value)
		e.Note = note
	case errors.Is(err, errUnsteady):
		p.unsteady++
		return false
	default:
		p.err = err
		return false
	}
	return true
}

var zeros [4096]byte

func isZero(b []byte) bool {
	for ; len(b) > len(zeros); b = b[len(zeros):] {
		if !bytes.HasPrefix(b, zeros[:]) {
			return false
		}
	}
	return bytes.HasPrefix(zeros[:], b)
}

// trimmed leaves out the values at the end that are zero.
func trimmed(values []byte, size int) []byte {
	for len(values) > 0 && isZero(values[len(values)-size:]) {
		values = values[:len(values)-size]
	}
	return values
}

// fitted returns stored values for a machine with so many slots. If there are more, the zeros among them make way.
func fitted(values []byte, size, slots int) ([]byte, error) {
	if len(values)%size != 0 {
		return nil, fmt.Errorf("a stored value has %d bytes", len(values))
	} else if len(values) <= size*slots {
		return values, nil
	}
	used := slices.DeleteFunc(slices.Collect(slices.Chunk(values, size)), isZero)
	if len(used) > slots {
		return nil, fmt.Errorf("a stored key has values for %d CPUs, and here there is room for %d", len(used), slots)
	}
	return slices.Concat(used...), nil
}

// storedIndex checks a stored key of an array.
func storedIndex(key []byte, spec *ebpf.MapSpec) (int, error) {
	if index := le.Uint32(key); index >= spec.MaxEntries {
		return 0, fmt.Errorf("the stored index %d is outside it", index)
	}
	return int(le.Uint32(key)), nil
}

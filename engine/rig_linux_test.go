//go:build amd64 || arm64

package engine

import (
	"encoding/binary"
	"sync"
	"testing"

	"xtop/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func words(values ...uint64) []byte { return must(binary.Append(nil, binary.LittleEndian, values)) }

func index(n int) []byte { return binary.LittleEndian.AppendUint32(nil, uint32(n)) }

var runtimeObject struct {
	sync.Mutex
	data []byte
}

// runtimeBytes compiles testdata/bpf/runtime.bpf.c once.
func runtimeBytes(tb testing.TB) []byte {
	runtimeObject.Lock()
	defer runtimeObject.Unlock()
	if runtimeObject.data == nil {
		_, runtimeObject.data = testenv.BPFObject(tb, "runtime")
	}
	return runtimeObject.data
}

// entryMaps are the maps of that object, in the order in which its programs number them.
var entryMaps = []string{"array", "cpu_array", "hash", "odd_hash", "cpu_hash", "lru", "cpu_lru", "small_lru"}

// A rig is an instance in an arena of its own, and a back end to run it on.
type rig struct {
	*Instance
	backend Backend
}

func newRig(tb testing.TB, backend Backend, object []byte) rig {
	arena := must(NewArena(64 << 20))
	tb.Cleanup(func() { _ = arena.Close() })
	return rig{must(arena.Instantiate(must(LoadObject(object)), nil)), backend}
}

func onEachRig(t *testing.T, test func(*testing.T, rig)) {
	t.Parallel()
	for _, backend := range []Backend{Interpreter, JIT} {
		t.Run(string(backend), func(t *testing.T) { test(t, newRig(t, backend, runtimeBytes(t))) })
	}
}

// An outcome is a program's result, and what it left in the variables result and bytes.
type outcome struct {
	returned int32
	result   int64
	bytes    [96]byte
}

func outcomeOf(returned uint64, bss []byte) outcome {
	return outcome{int32(returned), int64(binary.LittleEndian.Uint64(bss)), [96]byte(bss[8:])}
}

func (r rig) run(program string, context ...uint64) outcome {
	returned := must(must(r.Program(program)).Run(r.backend, words(context...)))
	return outcomeOf(returned, must(r.Map(".bss").Lookup(index(0)))[0])
}

func (r rig) records(name string) (all []string) {
	r.Map(name).Read(func(record []byte) { all = append(all, string(record)) })
	return all
}

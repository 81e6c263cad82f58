//go:build amd64 || arm64

package engine

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"xtop/engine/internal/keep"
	"xtop/internal/testenv"
)

var keptObject struct {
	sync.Mutex
	data []byte
}

// keptBytes compiles testdata/bpf/kept.bpf.c, once unless there are flags.
func keptBytes(tb testing.TB, flags ...string) []byte {
	keptObject.Lock()
	defer keptObject.Unlock()
	if keptObject.data == nil || flags != nil {
		_, data := testenv.BPFObject(tb, "kept", append(flags, "-mcpu=v3")...)
		if flags != nil {
			return data
		}
		keptObject.data = data
	}
	return keptObject.data
}

// A side makes instances, on the engine or in the kernel.
type side func(tb testing.TB, object []byte) *Instance

func onEngine(tb testing.TB, object []byte) *Instance {
	in := newRig(tb, JIT, object).Instance
	tb.Cleanup(in.Close)
	return in
}

func inKernel(tb testing.TB, object []byte) *Instance {
	testenv.Root(tb)
	in := must(InKernel(must(LoadObject(object)), nil))
	tb.Cleanup(in.Close)
	return in
}

// keptIn returns a store that saves only when it is told to.
func keptIn(tb testing.TB, dir string, in *Instance) *Store {
	s := must(OpenStore(dir, StoreOptions{Window: time.Hour}))
	tb.Cleanup(func() { _ = s.Close() })
	must(s.Keep(in))
	return s
}

// contents is each map's entries, with the values of its slots added up. It leaves out an array's zeros.
func contents(in *Instance) map[string][]uint64 {
	all := map[string][]uint64{}
	for _, m := range in.Maps() {
		for key, values := range m.All() {
			if sum := values.Sum(); slices.Max(sum) > 0 || strings.Contains(m.Spec().Type.String(), "Hash") {
				all[fmt.Sprint(m.Spec().Name, " ", binary.LittleEndian.Uint32(key))] = sum
			}
		}
	}
	return all
}

func sameContents(tb testing.TB, got, want map[string][]uint64) {
	tb.Helper()
	for place := range got {
		if want[place] == nil {
			tb.Errorf("%s should be absent", place)
		}
	}
	for place := range want {
		if !slices.Equal(got[place], want[place]) {
			tb.Errorf("%s: got %v, want %v", place, got[place], want[place])
		}
	}
}

// setSlots gives a key of a per-CPU map a value in the last slot or CPU too.
func setSlots(m *Map, key, value []byte) {
	must(0, m.Update(key, value))
	if m.inKernel != nil {
		values := must(m.inKernel.Values(key))
		values[len(values)-1] = value
		must(0, m.inKernel.Put(key, values))
		return
	}
	entry := int(binary.LittleEndian.Uint32(key))
	if m.spec.Name == "counts" {
		entry = must(m.entry(key))
	}
	m.memory.Arena.UseSlots(m.memory.Arena.Slots)
	copy(m.memory.Place(entry, m.memory.Arena.Slots-1), value)
}

func changeAtRandom(in *Instance, r *rand.Rand) {
	for range 40 {
		n := r.Uint64N(3) * r.Uint64()
		switch key := r.IntN(60); r.IntN(7) {
		case 0:
			_ = in.Map("pairs").Delete(index(key))
			_ = in.Map("counts").Delete(index(key % 16))
		case 1:
			must(0, in.Map("pairs").Update(index(key), words(n, n)))
		case 2:
			must(0, in.Map("recent").Update(index(key), index(int(n))))
		case 3:
			must(0, in.Map("rows").Update(index(299-key), words(n, n)))
		case 4:
			setSlots(in.Map("counts"), index(key%16), words(n, 1))
		case 5:
			setSlots(in.Map("totals"), index(key%4), words(n))
		default:
			section := in.Map([]string{".bss", ".data"}[key%2])
			value := must(section.Lookup(index(0)))[0]
			value[r.IntN(len(value))] = byte(n)
			must(0, section.Update(index(0), value))
		}
	}
}

func TestStoredMapsComeBack(t *testing.T) {
	t.Parallel()
	for name, sides := range map[string][]side{"engine": {onEngine}, "kernel": {inKernel}, "from one to the other": {onEngine, inKernel}} {
		t.Run(name, func(t *testing.T) {
			dir, r := t.TempDir(), rand.New(rand.NewPCG(1, 2))
			var want map[string][]uint64
			for life := range 4 {
				in := sides[life%len(sides)](t, keptBytes(t))
				s := keptIn(t, dir, in)
				if life > 0 {
					sameContents(t, contents(in), want)
				}
				for range 3 {
					must(0, s.Sync())
					changeAtRandom(in, r)
				}
				want = contents(in)
				must(0, in.Map("_passing").Update(index(0), words(1)))
				in.Close()
				must(0, s.Close())
			}
		})
	}
}

// The folder was made by seven runs of hit, of which two came after its snapshot. It must open for ever.
func TestStoredMapsOfVersion1(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "maps")
	must(0, os.CopyFS(dir, os.DirFS("testdata/stored-v1")))
	in, again := onEngine(t, keptBytes(t)), onEngine(t, keptBytes(t))
	keptIn(t, dir, in)
	for range 7 {
		must(must(again.Program("hit")).Run(JIT, nil))
	}
	want := contents(again)
	if delete(want, "_passing 0"); !slices.Equal(want["pairs 7"], []uint64{7, ^uint64(7)}) || len(want) != 8 {
		t.Fatalf("the program has changed: %v", want)
	}
	sameContents(t, contents(in), want)
}

func TestStoredLayoutsMustStay(t *testing.T) {
	t.Parallel()
	dir, first := t.TempDir(), onEngine(t, keptBytes(t))
	s := keptIn(t, dir, first)
	must(must(first.Program("hit")).Run(JIT, nil))

	// A hot swap adds a map, and the next takes it away again.
	added := keptBytes(t, "-DADDED")
	second := must(first.arena.Instantiate(must(LoadObject(added)), first))
	must(s.Keep(second))
	first.Close()
	must(must(second.Program("hit")).Run(JIT, nil))
	want := contents(second)
	delete(want, "_passing 0")
	third := must(first.arena.Instantiate(must(LoadObject(keptBytes(t))), second))
	must(s.Keep(third))
	second.Close()
	must(0, s.Close())

	s = must(OpenStore(dir, StoreOptions{}))
	renamed := keptBytes(t, "-Dcomplement=inverse")
	_, keeping := s.Keep(onEngine(t, renamed))
	for _, err := range []error{s.Check(must(LoadObject(renamed))), keeping} {
		if !errors.Is(err, ErrLayoutChanged) || !strings.Contains(err.Error(), "value.history[].complement has another name") {
			t.Errorf("got %v", err)
		}
	}
	must(0, s.Close())
	last := onEngine(t, added)
	keptIn(t, dir, last)
	sameContents(t, contents(last), want)
}

func TestAClosedArenaDeletesNothing(t *testing.T) {
	t.Parallel()
	dir, in := t.TempDir(), onEngine(t, keptBytes(t))
	s := keptIn(t, dir, in)
	must(0, in.Map("pairs").Update(index(1), words(2, 3)))
	must(0, errors.Join(s.Sync(), in.arena.Close()))
	if s.Close() == nil {
		t.Error("it claims to have saved them")
	}
	in = onEngine(t, keptBytes(t))
	keptIn(t, dir, in)
	must(in.Map("pairs").Lookup(index(1)))
}

func wordOf(b []byte) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&b[0])) }

// A writer changes the last word of a value and then the first, so the first is never ahead. A plain copy sees it behind by more than one.
func TestStoredValuesAreNotTorn(t *testing.T) {
	t.Parallel()
	in := onEngine(t, keptBytes(t))
	m := in.Map(".bss").memory
	value := make([]byte, m.ValueSize)
	first, last := wordOf(m.Bytes()), wordOf(m.Bytes()[m.ValueSize-8:])
	var stop atomic.Bool
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop.Store(true)
	writer.Go(func() {
		for n := uint64(1); !stop.Load(); n++ {
			last.Store(n)
			if first.Store(n); n%1000 == 0 {
				time.Sleep(time.Microsecond)
			}
		}
	})
	testenv.Eventually(t, "the writer", func() bool { return first.Load() > 0 })
	for whole := 0; whole < 5000; {
		if m.Arena.Steady(value, m.Start) {
			whole++
			if a, b := binary.LittleEndian.Uint64(value), binary.LittleEndian.Uint64(value[len(value)-8:]); b-a > 1 {
				t.Fatalf("the words never were %d and %d at once", a, b)
			}
		}
	}
}

// The nth change of the map pairs in a life that is killed. A number of 0 deletes.
func nthChange(n uint64) (key, number uint64) {
	r := rand.NewPCG(n, 0).Uint64()
	return r % 60, min(r>>32%4, 1) * n
}

// TestStoreVictim is the process that killVictim kills. It says how far it may have come, and how far it has saved.
func TestStoreVictim(t *testing.T) {
	dir := os.Getenv("XTOP_TEST_VICTIM")
	if dir == "" {
		return
	}
	in := onEngine(t, must(os.ReadFile(dir+".o")))
	s, put := must(OpenStore(dir, StoreOptions{Window: MinWindow})), must(in.Program("put"))
	must(s.Keep(in))
	var done atomic.Uint64
	go func() {
		for {
			n := done.Load()
			must(0, s.Sync())
			fmt.Println("saved", n)
			s.mu.Lock()
			s.files.Table("ballast").Put([]byte{0}, slices.Repeat(words(n), 40_000)) // brings snapshots on
			s.mu.Unlock()
		}
	}()
	for n := uint64(1); ; n++ {
		if n%32 == 1 {
			fmt.Println("reaching", n+31)
		}
		must(put.Run(JIT, words(nthChange(n))))
		done.Store(n)
	}
}

// killVictim kills it a while after so many saves, and returns the last that it said.
func killVictim(t *testing.T, dir string, saves int, delay time.Duration) map[string]uint64 {
	cmd := exec.Command(os.Args[0], "-test.run=^TestStoreVictim$")
	cmd.Env, cmd.Stderr = append(os.Environ(), "XTOP_TEST_VICTIM="+dir), os.Stderr
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	progress := map[string]uint64{}
	for lines.Scan() {
		var what string
		var n uint64
		must(fmt.Sscan(lines.Text(), &what, &n))
		if progress[what] = n; what == "saved" {
			if saves--; saves == 0 {
				time.AfterFunc(delay, func() { _ = cmd.Process.Kill() })
			}
		}
	}
	if _ = cmd.Wait(); cmd.ProcessState.Exited() {
		t.Fatal("the process ended by itself")
	}
	return progress
}

// killStores kills processes in the middle of their changes, saves and snapshots. Each goes on from what the last left.
func killStores(t *testing.T, kills int) {
	t.Parallel()
	dir, r := filepath.Join(t.TempDir(), "maps"), rand.New(rand.NewPCG(3, 4))
	must(0, os.WriteFile(dir+".o", keptBytes(t), 0o600))
	s := must(OpenStore(dir, StoreOptions{}))
	s.files.Define("ballast", 1, nil)
	must(0, s.Close())
	var state [60]uint64
	for kill := range kills {
		progress := killVictim(t, dir, 1+r.IntN(4), time.Duration(r.IntN(2000))*time.Microsecond)
		had := map[[2]uint64]bool{}
		for n := uint64(1); n <= progress["reaching"]; n++ {
			if key, number := nthChange(n); n <= progress["saved"] {
				state[key] = number
			} else {
				had[[2]uint64{key, number}] = true
			}
		}
		in := onEngine(t, keptBytes(t))
		s := keptIn(t, dir, in)
		for key := range state {
			var number uint64
			if values, err := in.Map("pairs").Lookup(index(key)); err == nil {
				if number = values.Sum()[0]; !slices.Equal(values[0], words(number, ^number)) {
					t.Fatalf("kill %d: the key %d is torn: %x", kill, key, values)
				}
			}
			if number != state[key] && !had[[2]uint64{uint64(key), number}] {
				t.Fatalf("kill %d: the key %d has %d, which it never had after change %d", kill, key, number, progress["saved"])
			}
			state[key] = number
		}
		must(0, s.Close())
		in.Close()
	}
}

func TestStoresSurviveKills(t *testing.T) { killStores(t, 4) }

func TestAStoreSaysWhenItFallsBehind(t *testing.T) {
	in, warnings := onEngine(t, keptBytes(t)), make(chan string, 100)
	s := must(OpenStore(t.TempDir(), StoreOptions{Window: MinWindow, Warn: func(text string) { warnings <- text }}))
	await := func(text string) {
		for !strings.Contains(<-warnings, text) {
			continue
		}
	}
	must(s.Keep(in))
	must(0, s.Sync())
	s.mu.Lock()
	s.since = s.since.Add(-time.Hour)
	s.mu.Unlock()
	await("more than the window of 10ms")

	lift := testenv.LimitFileSize(t, 100)
	must(0, in.Map("pairs").Update(index(1), words(2, 3)))
	await("the maps cannot be saved")
	lift()
	await("being saved again")
	must(0, s.Close())
}

func TestAStoreOutlastsADamagedArena(t *testing.T) {
	t.Parallel()
	dir, r := t.TempDir(), rand.New(rand.NewPCG(5, 6))
	for range 2 {
		in := onEngine(t, keptBytes(t))
		s := keptIn(t, dir, in)
		changeAtRandom(in, r)
		for range 3 {
			for _, m := range in.Maps() {
				for memory := range slices.Chunk(m.memory.Bytes()[:min(m.memory.Size, 32<<10)], 8) {
					if r.IntN(8) == 0 {
						copy(memory, words(r.Uint64()&^(1<<31-16)))
					}
				}
			}
			must(0, s.Sync())
		}
		must(0, s.Close())
	}
}

// FuzzStoredMap gives a map of the object any definition and any entry.
func FuzzStoredMap(f *testing.F) {
	dir := f.TempDir()
	must(0, os.CopyFS(dir, os.DirFS("testdata/stored-v1")))
	in := onEngine(f, keptBytes(f))
	s := must(OpenStore(dir, StoreOptions{}))
	for _, name := range []string{".data", "counts", "rows"} {
		f.Add(name, s.files.Table(name).Definition, uint32(0), words(1, 2))
	}
	must(0, s.Close())
	f.Fuzz(func(t *testing.T, name string, definition []byte, key uint32, value []byte) {
		s, m := keptIn(t, t.TempDir(), new(Instance)), in.Map(name)
		if m == nil || !keep.Wanted(m.spec, m.frozen) {
			return
		}
		s.files.Define(name, 4, definition).Put(index(int(key)), value)
		if s.check(m.spec) != nil {
			return
		}
		if k, err := s.restore(m); err == nil {
			must(k.Copy(k.table))
		}
	})
}

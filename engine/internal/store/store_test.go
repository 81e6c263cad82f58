package store

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"xtop/internal/format"
)

var small = sizes{record: 60, shortLog: 300}

// A state is each table's name and key, with its value behind a "=". A key that is absent has "".
type state map[[2]string]string

func stateOf(s *Store) state {
	all := state{}
	for _, t := range s.tables {
		for e := range t.All() {
			all[[2]string{t.Name, string(e.Key())}] = "=" + string(e.Value())
		}
	}
	return all
}

// A history changes a store at random, and knows what each key has had since the last commit.
type history struct {
	*machine
	now     state
	allowed map[[2]string][]string
	serial  int
}

func newHistory(seed uint64) *history {
	h := &history{machine: newMachine(seed)}
	h.settle(state{})
	return h
}

func (h *history) settle(now state) {
	h.now, h.allowed = now, map[[2]string][]string{}
	for _, table := range []string{"a", "b"} {
		for key := range 12 {
			place := [2]string{table, fmt.Sprintf("%02d", key)}
			h.allowed[place] = []string{now[place]}
		}
	}
}

func (h *history) step(s *Store) error {
	for range h.IntN(16) {
		place := [2]string{string(rune('a' + h.IntN(2))), fmt.Sprintf("%02d", h.IntN(12))}
		t := s.Table(place[0])
		if t == nil {
			t = s.Define(place[0], 2, []byte("of "+place[0]))
		}
		if h.serial++; h.IntN(10) < 2+h.serial/64%2*7 { // at times nearly all keys go
			t.Delete(t.Find([]byte(place[1])))
			delete(h.now, place)
		} else {
			h.now[place] = "=" + strings.Repeat(fmt.Sprint(h.serial, ";"), h.IntN(4))
			t.Put([]byte(place[1]), []byte(h.now[place][1:]))
		}
	}
	for place := range h.allowed {
		h.allowed[place] = append(h.allowed[place], h.now[place])
	}
	if err := s.Commit(); err != nil {
		return err
	}
	h.settle(h.now)
	return s.Compact()
}

func (h *history) check(s *Store) error {
	got := stateOf(s)
	for place := range got {
		if h.allowed[place] == nil {
			return fmt.Errorf("%q never was a key", place)
		}
	}
	for place, allowed := range h.allowed {
		if !slices.Contains(allowed, got[place]) {
			return fmt.Errorf("%q has %q, want one of %q", place, got[place], allowed)
		}
	}
	h.settle(got)
	return nil
}

// spoilSnapshot damages the last one.
func (h *history) spoilSnapshot() {
	names, _ := h.List()
	if all := generations(names, snapshotKind); len(all) > 0 {
		f := h.names[nameOf(all[len(all)-1], snapshotKind)]
		if at := h.IntN(len(f.data)); h.IntN(2) == 0 {
			f.data = f.data[:at]
		} else {
			f.data[at] ^= 1 << h.IntN(8)
		}
		f.synced = slices.Clone(f.data)
	}
}

// live runs processes one after another until each dies, some of them while they recover.
func (h *history) live(crashes int) error {
	spoilAfter := h.IntN(2 * crashes)
	for crash := 0; ; crash++ {
		if h.dead, h.life, h.fullOdds = false, 1+h.IntN(1<<h.IntN(9)), h.IntN(2)*12; crash == crashes {
			h.life, h.fullOdds = 0, 0
		}
		s, err := open("dir", h.machine, small)
		if err == nil {
			err = h.check(s)
		}
		if crash == crashes || err != nil && !errors.Is(err, errDead) && !errors.Is(err, errFull) {
			return err
		}
		for s != nil && !h.dead {
			_ = h.step(s) // the history has noted whether it committed
		}
		if h.IntN(3) > 0 {
			h.losePower()
		}
		if crash == spoilAfter {
			h.spoilSnapshot()
		}
	}
}

func TestSeededCrashes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(1000) {
		if err := newHistory(seed).live(4); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestTheCrashesWouldShowAMissingSync(t *testing.T) {
	for seed := range uint64(20) {
		h := newHistory(seed)
		if h.lies = true; h.live(4) != nil {
			return
		}
	}
	t.Error("no seed has lost anything")
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (h *history) steps(tb testing.TB, s *Store, n int) {
	for range n {
		if err := h.step(s); err != nil {
			tb.Fatal(err)
		}
	}
}

func TestALogCutOrDamagedAtAnyByte(t *testing.T) {
	t.Parallel()
	h, name := newHistory(1), nameOf(0, logKind)
	s := must(open("dir", h.machine, sizes{record: 60, shortLog: 1 << 20}))
	states, ends := []state{{}}, []int{headerSize}
	for range 6 {
		h.steps(t, s, 1)
		states, ends = append(states, maps.Clone(h.now)), append(ends, int(s.length))
	}
	log := h.files()[name]
	for at := range log {
		commit, _ := slices.BinarySearch(ends, at+1) // that the byte is of
		between := func(what string, s *Store) {
			for place := range h.allowed {
				if got := stateOf(s)[place]; got != states[max(commit-1, 0)][place] && got != states[commit][place] {
					t.Fatalf("%s at %d: %q has %q", what, at, place, got)
				}
			}
		}
		between("cut", must(open("dir", holding(map[string][]byte{name: log[:at]}), small)))

		files := map[string][]byte{name: slices.Clone(log)}
		files[name][at] ^= 0x10
		m := holding(files)
		switch s, err := open("dir", m, small); {
		case commit == len(ends)-1: // it may have been under way at a crash
			between("damaged", must(s, err))
		case err == nil || !strings.Contains(err.Error(), "is damaged at byte") || !reflect.DeepEqual(m.files(), files):
			t.Fatalf("damaged at %d: %v", at, err)
		case !strings.HasSuffix(err.Error(), " "+format.ShellWord(filepath.Join("dir", name))):
			t.Fatalf("the command is not for that file: %v", err)
		}
	}
}

func grown(tb testing.TB) (files map[string][]byte, want state, generation uint64) {
	h := newHistory(2)
	s := must(open("dir", h.machine, small))
	h.steps(tb, s, 30)
	return h.files(), h.now, s.generation
}

func TestFilesThatAreDamagedOrMissing(t *testing.T) {
	files, want, last := grown(t)
	if len(files) != 4 {
		t.Errorf("it keeps %v", slices.Collect(maps.Keys(files)))
	}
	snapshot, log, oldSnapshot, oldLog := nameOf(last, snapshotKind), nameOf(last, logKind), nameOf(last-1, snapshotKind), nameOf(last-1, logKind)
	cut := func(names ...string) func(map[string][]byte) {
		return func(files map[string][]byte) {
			for _, name := range names {
				files[name] = files[name][:len(files[name])-1]
			}
		}
	}
	for what, c := range map[string]struct {
		change  func(map[string][]byte)
		refusal string
	}{
		"the snapshot":      {cut(snapshot), ""},
		"the older files":   {cut(oldSnapshot, oldLog), ""},
		"no snapshot":       {func(files map[string][]byte) { delete(files, snapshot) }, ""},
		"another's place":   {func(files map[string][]byte) { files[snapshot] = files[oldSnapshot] }, ""},
		"both snapshots":    {cut(snapshot, oldSnapshot), snapshot + " is damaged, and"},
		"and the older log": {cut(snapshot, oldLog), oldLog + " has lost all from byte"},
		"no log":            {func(files map[string][]byte) { delete(files, log) }, log + " is missing"},
		"a later version": {func(files map[string][]byte) {
			h := slices.Clone(files[snapshot][:headerSize])
			h[8]++
			files[snapshot] = le.AppendUint32(h[:28], checksum(h[:28]))
		}, "version 2"},
	} {
		changed := maps.Clone(files)
		c.change(changed)
		m := holding(changed)
		switch s, err := open("dir", m, small); {
		case !reflect.DeepEqual(m.files(), changed):
			t.Errorf("%s: opening has changed the files", what)
		case c.refusal == "" && (err != nil || !maps.Equal(stateOf(s), want)):
			t.Errorf("%s: something is lost: %v", what, err)
		case c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)):
			t.Errorf("%s: got %v, want %s", what, err, c.refusal)
		}
	}
}

// FuzzOpen takes any snapshot and log, and a record with the right checksums. What opens must survive another generation.
func FuzzOpen(f *testing.F) {
	files, _, last := grown(f)
	f.Add(files[nameOf(last, snapshotKind)], files[nameOf(last, logKind)], []byte("\x02\x01a07\x03hi08\x00"))
	f.Add(files[nameOf(last, snapshotKind)], header(last, 0), []byte("\x01\x01c\x04rest"))
	f.Fuzz(func(t *testing.T, snapshot, log, payload []byte) {
		m := holding(map[string][]byte{nameOf(last, snapshotKind): snapshot, nameOf(last, logKind): log})
		w := writer{file: m.names[nameOf(last, logKind)], generation: last, offset: int64(len(log)), record: append(make([]byte, recordHeaderSize), payload...)}
		w.end()
		s, err := open("dir", m, small)
		if err != nil {
			return
		}
		s.due = 0
		if err := errors.Join(s.Commit(), s.Compact()); err != nil {
			t.Fatal(err)
		}
		if again := must(open("dir", m, small)); !maps.Equal(stateOf(again), stateOf(s)) || len(again.Notes) > 0 {
			t.Errorf("%q has become %q: %v", stateOf(s), stateOf(again), again.Notes)
		}
	})
}

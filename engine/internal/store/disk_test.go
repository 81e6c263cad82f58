package store

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
)

// A machine is a folder in memory that promises no more than POSIX does, and can be made to fail.
type machine struct {
	*rand.Rand
	names, synced map[string]*inode
	renames       []func(map[string]*inode) // and other changes of names, since the last Sync

	life     int  // changes until the process dies, if above 0
	dead     bool // so all else fails
	fullOdds int  // one change in so many finds the disk full, if above 0
	lies     bool // a file's Sync does nothing
}

type inode struct {
	*machine
	data, synced []byte
	writes       []write
}

// A write without bytes is a truncation.
type write struct {
	at    int
	bytes []byte
}

var errDead, errFull = errors.New("the process is dead"), errors.New("the disk is full")

func newMachine(seed uint64) *machine {
	return &machine{Rand: rand.New(rand.NewPCG(seed, 0)), names: map[string]*inode{}, synced: map[string]*inode{}}
}

func (m *machine) change() error {
	m.life--
	if m.dead = m.dead || m.life == 0; m.dead {
		return errDead
	} else if m.fullOdds > 0 && m.IntN(m.fullOdds) == 0 {
		return errFull
	}
	return nil
}

func (m *machine) rename(change func(map[string]*inode)) error {
	err := m.change()
	if err == nil {
		change(m.names)
		m.renames = append(m.renames, change)
	}
	return err
}

func (m *machine) List() ([]string, error) { return slices.Sorted(maps.Keys(m.names)), nil }
func (m *machine) Close() error            { return nil }

func (m *machine) Open(name string, create bool) (file, error) {
	switch f := m.names[name]; {
	case create && f != nil:
		return nil, fs.ErrExist
	case create:
		f = &inode{machine: m}
		return f, m.rename(func(names map[string]*inode) { names[name] = f })
	case f == nil:
		return nil, fs.ErrNotExist
	default:
		return f, nil
	}
}

func (m *machine) Rename(from, to string) error {
	f := m.names[from]
	return m.rename(func(names map[string]*inode) {
		names[to] = f
		delete(names, from)
	})
}

func (m *machine) Remove(name string) error {
	if m.names[name] == nil {
		return fs.ErrNotExist
	}
	return m.rename(func(names map[string]*inode) { delete(names, name) })
}

func (m *machine) Sync() error {
	err := m.change()
	if err == nil {
		m.synced, m.renames = maps.Clone(m.names), nil
	}
	return err
}

// losePower keeps any subset of the changes that were not synced, and of a write any part.
func (m *machine) losePower() {
	for _, change := range m.renames {
		if m.IntN(2) == 0 {
			change(m.synced)
		}
	}
	m.names, m.renames = maps.Clone(m.synced), nil
	for _, name := range slices.Sorted(maps.Keys(m.names)) {
		f := m.names[name]
		for _, w := range f.writes {
			from := m.IntN(len(w.bytes) + 1)
			switch torn := w.bytes[from : from+m.IntN(len(w.bytes)-from+1)]; m.IntN(6) {
			case 0:
				continue
			case 1:
				w.bytes = w.bytes[:from]
			case 2:
				clear(torn)
			case 3:
				for i := range torn {
					torn[i] = byte(m.Uint32())
				}
			}
			f.synced = w.applyTo(f.synced)
		}
		f.data, f.writes = slices.Clone(f.synced), nil
	}
}

func (w write) applyTo(data []byte) []byte {
	data = append(data, make([]byte, max(0, w.at+len(w.bytes)-len(data)))...)
	if copy(data[w.at:], w.bytes); w.bytes == nil {
		return data[:w.at]
	}
	return data
}

func (f *inode) do(w write) {
	f.data, f.writes = w.applyTo(f.data), append(f.writes, w)
}

func (f *inode) WriteAt(b []byte, at int64) (int, error) {
	wasDead := f.dead
	err := f.change()
	if err != nil {
		b = b[:f.IntN(len(b))]
	}
	if !wasDead && len(b) > 0 {
		f.do(write{int(at), slices.Clone(b)})
	}
	return len(b), err
}

func (f *inode) Truncate(size int64) error {
	err := f.change()
	if err == nil {
		f.do(write{at: int(size)})
	}
	return err
}

func (f *inode) Sync() error {
	err := f.change()
	if err == nil && !f.lies {
		f.synced, f.writes = slices.Clone(f.data), nil
	}
	return err
}

func (f *inode) Size() (int64, error) { return int64(len(f.data)), nil }

func (f *inode) ReadAt(b []byte, at int64) (n int, err error) {
	if n = copy(b, f.data[min(int(at), len(f.data)):]); n < len(b) {
		err = io.EOF
	}
	return n, err
}

// holding returns a machine that has these files.
func holding(files map[string][]byte) *machine {
	m := newMachine(0)
	for name, data := range files {
		m.names[name] = &inode{machine: m, data: slices.Clone(data)}
	}
	return m
}

func (m *machine) files() map[string][]byte {
	files := map[string][]byte{}
	for name, f := range m.names {
		files[name] = slices.Clone(f.data)
	}
	return files
}

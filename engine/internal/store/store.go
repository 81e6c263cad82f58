// Package store keeps tables of keys and values in a folder, so that they outlast a crash at any instant.
//
// Each generation has a log of changes and, but for the first, a snapshot of the state that the log starts from.
// A snapshot only repeats what the files before it say, and those stay until the next one, so a damaged one costs nothing.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"xtop/internal/fault"
)

// A folder is what a Store needs of a file system. Nothing is certain to be on disk before its file's Sync, and no
// name before the folder's.
type folder interface {
	List() ([]string, error)
	Open(name string, create bool) (file, error)
	Rename(from, to string) error
	Remove(name string) error
	Sync() error
	Close() error
}

type file interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
}

// A Store is an open folder, which no other can have open. One goroutine uses it at a time.
type Store struct {
	// Notes say what was wrong when it was opened, and did no harm.
	Notes []string

	path   string
	folder folder
	tables []*Table
	byName map[string]*Table

	log        file
	generation uint64 // of the log
	length     int64  // of its part that is on disk
	untidy     bool   // a failed write may have left more than that
	base       uint64 // the generation of the last sound snapshot, or 0
	due        int64  // the length of the log at which a new generation starts
	sizes      sizes
}

type sizes struct {
	record   int   // at which another is begun
	shortLog int64 // is never worth a snapshot
}

// Open locks a folder, which it makes if need be, and reads its tables. If it fails, the data is as it was.
func Open(path string) (*Store, error) {
	path = filepath.Clean(path)
	f, err := openFolder(path)
	if err != nil {
		return nil, err
	}
	return open(path, f, sizes{record: 256 << 10, shortLog: 1 << 20})
}

func open(path string, f folder, sizes sizes) (*Store, error) {
	s := &Store{path: path, folder: f, sizes: sizes, byName: map[string]*Table{}}
	if err := s.recover(); err != nil {
		return nil, cmp.Or(err, s.Close())
	}
	for _, t := range s.tables {
		t.committed()
	}
	return s, nil
}

// Close lets go of the folder, and of any changes since the last Commit.
func (s *Store) Close() (err error) {
	if s.log != nil {
		err = s.log.Close()
	}
	return errors.Join(err, s.folder.Close())
}

// Table returns the table with a name, or nil.
func (s *Store) Table(name string) *Table { return s.byName[name] }

// Define adds an empty table with a new name. Its keys have from 1 to 65,535 bytes.
func (s *Store) Define(name string, keySize int, definition []byte) *Table {
	t := &Table{Name: name, KeySize: keySize, Definition: definition}
	s.tables, s.byName[name] = append(s.tables, t), t
	return t
}

const logKind, snapshotKind, unfinished = "log", "snapshot", "maps.unfinished"

func nameOf(generation uint64, kind string) string {
	return fmt.Sprintf("maps-%08d.%s", generation, kind)
}

// generations returns those that have a file of a kind, in order.
func generations(names []string, kind string) (found []uint64) {
	for _, name := range names {
		var generation uint64
		if _, err := fmt.Sscanf(name, "maps-%d.", &generation); err == nil && name == nameOf(generation, kind) {
			found = append(found, generation)
		}
	}
	slices.Sort(found)
	return found
}

// Commit returns once the changes are on disk. If it fails, the next one includes them.
func (s *Store) Commit() error {
	w := writer{file: s.log, generation: s.generation, offset: s.length, durable: s.length}
	if s.untidy {
		w.err = s.log.Truncate(s.length)
	}
	for _, t := range s.tables {
		if !t.logged {
			w.define(t)
		}
		// Deletions go first, so that a log which is cut short does not overfill a map.
		for _, gone := range []bool{true, false} {
			for _, e := range t.changed {
				if e.gone == gone {
					w.entry(t, e, s.sizes.record)
				}
			}
		}
		w.flush()
	}
	if w.err == nil && (w.offset > s.length || s.untidy) {
		w.err = s.log.Sync()
	}
	if s.untidy = w.err != nil; s.untidy {
		return w.err
	}
	s.length = w.offset
	for _, t := range s.tables {
		t.committed()
	}
	return nil
}

// Compact starts a new generation if the log has outgrown its snapshot. It follows a Commit that has succeeded.
// A failure loses nothing.
func (s *Store) Compact() error {
	if s.length < s.due {
		return nil
	}
	// The log comes first: one that has a snapshot after it must never grow.
	err := s.startLog(s.generation+1, s.length)
	if err == nil {
		err = s.snapshot()
	}
	if err != nil {
		s.due = s.length + s.sizes.shortLog
		return err
	}
	names, err := s.folder.List()
	for _, kind := range []string{snapshotKind, logKind} {
		for _, generation := range generations(names, kind) {
			if generation < s.base {
				err = cmp.Or(err, s.folder.Remove(nameOf(generation, kind)))
			}
		}
	}
	s.base = s.generation
	return err
}

// create replaces what an earlier attempt may have left.
func (s *Store) create(name string) (file, error) {
	if err := s.folder.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return s.folder.Open(name, true)
}

func (s *Store) startLog(generation uint64, previous int64) error {
	log, err := s.create(nameOf(generation, logKind))
	if err != nil {
		return err
	}
	if _, err = log.WriteAt(header(generation, previous), 0); err == nil {
		err = cmp.Or(log.Sync(), s.folder.Sync())
	}
	if err != nil {
		return errors.Join(err, log.Close())
	}
	if s.log != nil {
		s.log.Close()
	}
	s.log, s.generation, s.length = log, generation, headerSize
	return nil
}

func (s *Store) snapshot() error {
	f, err := s.create(unfinished)
	if err != nil {
		return err
	}
	defer f.Close()
	w := writer{file: f, generation: s.generation}
	w.write(header(s.generation, 0))
	for _, t := range s.tables {
		w.define(t)
		for e := range t.All() {
			w.entry(t, e, s.sizes.record)
		}
		w.flush()
	}
	w.begin(kindEnd, "")
	if w.end(); w.err == nil {
		w.err = f.Sync()
	}
	if w.err == nil {
		w.err = s.folder.Rename(unfinished, nameOf(s.generation, snapshotKind))
	}
	if w.err != nil {
		_ = s.folder.Remove(unfinished) // it only takes up room
		return w.err
	}
	s.due = max(s.sizes.shortLog, w.offset)
	return s.folder.Sync()
}

func (s *Store) refuse(name, remedy, what string) error {
	return fault.New(remedy, "%s %s", filepath.Join(s.path, name), what)
}

package store

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"xtop/internal/fault"
	"xtop/internal/format"
)

const fromBackup = "Put the folder back from a backup, or start anew in another"

// recover reads the last sound snapshot and the logs from there on. It writes nothing until it has accepted them all.
func (s *Store) recover() error {
	names, err := s.folder.List()
	if err != nil {
		return err
	}
	logs, snapshots := generations(names, logKind), generations(names, snapshotKind)
	if s.due = s.sizes.shortLog; len(logs)+len(snapshots) == 0 {
		return s.startLog(0, 0)
	}
	damaged, err := s.readSnapshot(snapshots)
	if err != nil {
		return err
	}
	last := slices.Max(slices.Concat(logs, snapshots))
	var before, r reading
	for generation := s.base; generation <= last; generation++ {
		name := nameOf(generation, logKind)
		if !slices.Contains(logs, generation) && len(damaged) > 0 {
			return s.refuse(damaged[0], fromBackup, "is damaged, and the files that it was made from are gone")
		} else if !slices.Contains(logs, generation) {
			return s.refuse(name, fromBackup, "is missing")
		}
		before = r
		if r, err = s.readLog(generation); err != nil {
			return err
		}
		if generation > s.base && before.sound < r.previous {
			return s.refuse(nameOf(generation-1, logKind), fromBackup, fmt.Sprintf("has lost all from byte %d on", before.sound))
		}
	}
	if err := s.resume(r, before.sound); err != nil {
		return err
	}
	for _, name := range damaged {
		s.Notes = append(s.Notes, fmt.Sprintf("%s is damaged. Nothing is lost, since the files before it say the same.", filepath.Join(s.path, name)))
		s.due = 0
	}
	return nil
}

func (s *Store) readFile(generation uint64, kind string) (file, reading, error) {
	name := nameOf(generation, kind)
	f, err := s.folder.Open(name, false)
	if err != nil {
		return nil, reading{}, err
	}
	r, err := s.read(f, generation)
	if _, newer := errors.AsType[newerError](err); newer {
		err = fault.New("Use a newer xtop", "%s: %w", filepath.Join(s.path, name), err)
	}
	if err != nil {
		return nil, r, errors.Join(err, f.Close())
	}
	return f, r, nil
}

// readSnapshot returns the names of those that it has passed over. With none left, the base is the empty generation 0.
func (s *Store) readSnapshot(snapshots []uint64) (damaged []string, _ error) {
	for _, generation := range slices.Backward(snapshots) {
		f, r, err := s.readFile(generation, snapshotKind)
		if err != nil {
			return nil, err
		}
		if f.Close(); r.ended && r.sound == r.size {
			s.base, s.due = generation, max(s.due, r.size)
			break
		}
		s.tables, s.byName, damaged = nil, map[string]*Table{}, append(damaged, nameOf(generation, snapshotKind))
	}
	return damaged, nil
}

// readLog makes a log the current one.
func (s *Store) readLog(generation uint64) (reading, error) {
	f, r, err := s.readFile(generation, logKind)
	if err != nil {
		return r, err
	}
	if s.log != nil {
		s.log.Close()
	}
	s.log, s.generation, s.length = f, generation, r.sound
	if name := nameOf(generation, logKind); r.damaged {
		remedy := fmt.Sprintf("Put it back from a backup, or give up its later changes with: truncate -s %d %s", r.sound, format.ShellWord(filepath.Join(s.path, name)))
		return r, s.refuse(name, remedy, fmt.Sprintf("is damaged at byte %d", r.sound))
	}
	// What a killed process wrote may still be in memory only.
	return r, f.Sync()
}

// resume makes the last log fit to be appended to.
func (s *Store) resume(r reading, previous int64) error {
	if r.sound == 0 {
		return s.startLog(s.generation, previous)
	}
	if r.sound < r.size {
		s.Notes = append(s.Notes, fmt.Sprintf("The last %d bytes of %s were never finished, and are dropped.",
			r.size-r.sound, filepath.Join(s.path, nameOf(s.generation, logKind))))
		if err := cmp.Or(s.log.Truncate(r.sound), s.log.Sync()); err != nil {
			return err
		}
	}
	return s.folder.Sync()
}

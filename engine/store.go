package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/keep"
	"xtop/engine/internal/object"
	"xtop/engine/internal/store"
	"xtop/internal/fault"
)

// MinWindow is the shortest window that a Store takes.
const MinWindow = 10 * time.Millisecond

// StoreOptions say how maps are kept.
type StoreOptions struct {
	// Window is the most that a crash may set a key back, or a second for 0.
	Window time.Duration
	// Warn, if set, is told in sentences when that cannot be kept to, and of anything else that does not stop the store.
	// It is called from any goroutine, and must not call the store.
	Warn func(string)
}

// A Store keeps maps in a folder, across crashes of any process and of the machine. Twice a window it reads them and
// appends what has changed to a log, so programs do nothing for it. It needs Linux.
//
// A key comes back as it was at one instant, which need not be that of another key. A value that a program changes in
// place may be caught between two of its stores.
type Store struct {
	options    StoreOptions
	dir        string
	stop, done chan struct{}

	mu      sync.Mutex
	files   *store.Store // nil once closed
	kept    map[string]*keptMap
	since   time.Time     // what is on disk is no older
	worst   time.Duration // of the windows that were overrun
	failing bool
	spoilt  bool // the tables have taken a closed arena's zeros for the maps
	warned  map[string]bool
}

type keptMap struct {
	keep.Map
	table  *store.Table
	first  *Map // its storage is that of the others
	owners []*Instance
}

// OpenStore locks a folder, which it makes if need be, and reads what it holds. If it fails, that is as it was.
func OpenStore(dir string, options StoreOptions) (*Store, error) {
	if options.Window = cmp.Or(options.Window, time.Second); options.Window < MinWindow {
		return nil, fmt.Errorf("a window of %v is shorter than %v", options.Window, MinWindow)
	}
	files, err := store.Open(dir)
	if err != nil {
		return nil, withRemedy(err)
	}
	s := &Store{
		options: options, dir: dir, stop: make(chan struct{}), done: make(chan struct{}),
		files: files, kept: map[string]*keptMap{}, warned: map[string]bool{},
	}
	go s.run()
	return s, nil
}

func withRemedy(err error) error {
	if _, has := errors.AsType[*fault.Error](err); has {
		return err
	}
	return fault.New("See that the disk has room and can be written to", "%w", err)
}

func (s *Store) warn(format string, args ...any) {
	if s.options.Warn != nil {
		s.options.Warn(fmt.Sprintf(format, args...))
	}
}

func (s *Store) warnOnce(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !s.warned[text] {
		s.warned[text] = true
		s.warn("%s", text)
	}
}

// Check returns an ErrLayoutChanged if one of an object's maps is not defined as the stored one of its name is.
func (s *Store) Check(o *Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files == nil {
		return os.ErrClosed
	}
	for _, declared := range o.loaded.Maps {
		if keep.Wanted(declared.MapSpec, declared.Frozen) {
			if err := s.check(declared.MapSpec); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) check(spec *ebpf.MapSpec) error {
	t := s.files.Table(spec.Name)
	if t == nil {
		return nil
	}
	const remedy = "The stored data is untouched: use the old object, another name for the map, or another folder"
	was, err := keep.Stored(t)
	if err != nil {
		return fault.New(remedy, "the definition of the map %s in %s cannot be read: %w", spec.Name, s.dir, err)
	}
	if change := object.LayoutChange(was, spec); change != "" {
		return fault.New(remedy, "the map %s cannot come from %s: %w: %s", spec.Name, s.dir, ErrLayoutChanged, change)
	}
	return nil
}

// Keep gives a new instance's maps their stored contents, and saves them until it or the store is closed. No program of
// it may have run. Maps that it shares with an instance which is kept stay as they are. restored names those that had contents.
//
// It leaves out rings, program arrays, constants and the maps whose names begin with _. Stored maps that the
// instance lacks remain stored.
func (s *Store) Keep(in *Instance) (restored []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.files == nil:
		return nil, os.ErrClosed
	case !in.store.CompareAndSwap(nil, s):
		return nil, errors.New("the instance is kept already")
	}
	for _, note := range s.files.Notes {
		s.warnOnce("%s", note)
	}
	var wanted []*Map
	for _, m := range in.maps {
		if !keep.Wanted(m.spec, m.frozen) {
			continue
		} else if err := s.check(m.spec); err != nil {
			return nil, err
		}
		if keep.Possible(m.spec) {
			wanted = append(wanted, m)
		} else {
			s.warnOnce("The map %s is not kept: no map of the type %v is.", m.spec.Name, m.spec.Type)
		}
	}
	for _, m := range wanted {
		k := s.kept[m.spec.Name]
		if k == nil {
			if k, err = s.restore(m); err != nil {
				return nil, fault.New("The stored data is untouched: use it where it was made, or name another folder", "the map %s cannot come from %s: %w", m.spec.Name, s.dir, err)
			}
			if s.kept[m.spec.Name] = k; k.table.Len() > 0 {
				restored = append(restored, m.spec.Name)
			}
		} else if k.first.storage != m.storage || k.first.inKernel != m.inKernel {
			return nil, fmt.Errorf("another instance has a map of its own called %s", m.spec.Name)
		}
		k.owners = append(k.owners, in)
	}
	return restored, nil
}

func (s *Store) restore(m *Map) (k *keptMap, err error) {
	if k = (&keptMap{first: m, table: s.files.Table(m.spec.Name)}); m.closed.Load() {
		return nil, os.ErrClosed
	}
	if m.inKernel != nil {
		k.Map = keep.InKernel(m.inKernel, m.spec)
	} else if k.Map, err = keep.InArena(&m.memory, m.spec); err != nil {
		return nil, err
	}
	if k.table == nil {
		if k.table, err = keep.Define(s.files, m.spec); err != nil {
			return nil, err
		}
	}
	dropped, err := k.Load(k.table)
	if dropped > 0 {
		s.warn("The map %s was full when it was saved, and %d of the keys that came and went just then do not fit.", m.spec.Name, dropped)
	}
	return k, err
}

// release saves the maps of an instance that is being closed, and forgets those that no other has.
func (s *Store) release(in *Instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report(s.save())
	maps.DeleteFunc(s.kept, func(_ string, k *keptMap) bool {
		k.owners = slices.DeleteFunc(k.owners, func(owner *Instance) bool { return owner == in })
		return len(k.owners) == 0
	})
}

func (s *Store) run() {
	defer close(s.done)
	timer := time.NewTimer(s.options.Window / 2)
	defer timer.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-timer.C:
		}
		timer.Reset(s.options.Window / 2)
		s.mu.Lock()
		s.report(s.save())
		s.mu.Unlock()
	}
}

func (s *Store) report(err error) {
	switch {
	case err != nil && !s.failing:
		s.warn("Until further notice, %v.", err)
	case err == nil && s.failing:
		s.warn("The maps are being saved again.")
	}
	s.failing = err != nil
}

// Sync returns once the maps are on disk as they are now. After a failure, the next success makes up for it.
func (s *Store) Sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files == nil {
		return os.ErrClosed
	}
	return s.save()
}

func (s *Store) save() (err error) {
	if s.files == nil {
		return nil
	}
	began := time.Now()
	for _, name := range slices.Sorted(maps.Keys(s.kept)) {
		k := s.kept[name]
		unsteady, failure := k.Copy(k.table)
		if k.first.storage != nil && k.first.memory.Arena.Closed() {
			s.spoilt = true
		}
		if err = cmp.Or(err, failure); unsteady > 0 {
			s.warnOnce("A value of the map %s changes too fast to be copied whole, so a crash may set it back by more than the window. Split it into smaller ones.", name)
		}
	}
	if s.spoilt {
		return errors.New("the maps cannot be saved: their arena was closed before their instance")
	}
	if err = cmp.Or(s.files.Commit(), err); err != nil {
		return fmt.Errorf("the maps cannot be saved: %w", withRemedy(err))
	}
	if age := time.Since(s.since); !s.since.IsZero() && !s.failing && age > max(s.options.Window, 2*s.worst) {
		s.worst = age
		s.warn("The saved maps were %v old for a moment, which is more than the window of %v.", age.Round(time.Millisecond), s.options.Window)
	}
	if s.since = began; len(s.kept) == 0 {
		s.since = time.Time{}
		return nil
	}
	if err := s.files.Compact(); err != nil {
		s.warnOnce("The log in %s grows, because no snapshot can be written: %v.", s.dir, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// Close saves the maps of the instances that are still open, and unlocks the folder.
func (s *Store) Close() error {
	s.mu.Lock()
	if s.files == nil {
		s.mu.Unlock()
		return os.ErrClosed
	}
	err := cmp.Or(s.save(), s.files.Close())
	s.files, s.failing = nil, false
	s.mu.Unlock()
	close(s.stop)
	<-s.done
	return err
}

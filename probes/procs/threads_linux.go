package procs

import (
	"time"

	"xtop/recorder"
)

// keepName is how long the name of a thread that does nothing is remembered.
const keepName = time.Minute

type thread struct{ pid, tid int }

type threadName struct {
	name    string
	recheck backoff
}

// Saw notes that an event names a thread. Only such threads are read, so idle ones cost nothing.
// It may be called from any goroutine.
func (w *Watcher) Saw(pid, tid int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.active[thread{pid, tid}] = struct{}{}
}

func (w *Watcher) takeActive() []thread {
	w.mu.Lock()
	defer w.mu.Unlock()
	threads := make([]thread, 0, len(w.active))
	for t := range w.active {
		threads = append(threads, t)
	}
	clear(w.active)
	return threads
}

func (w *Watcher) nameThreads(now recorder.Time) {
	for _, t := range w.takeActive() {
		m := w.members[t.pid]
		if m == nil {
			continue
		}
		known := m.threads[t.tid]
		if known == nil {
			known = &threadName{}
			m.threads[t.tid] = known
		}
		if !known.recheck.due(now) {
			continue
		}
		if stat, err := m.process.Stat(t.tid); err == nil && stat.Name != known.name {
			known.name = stat.Name
			w.config.Sink.Emit(&recorder.Thread{Time: now, PID: t.pid, TID: t.tid, Name: stat.Name})
		}
	}
}

// dropIdleThreads keeps memory flat under a stream of short-lived threads.
func (m *member) dropIdleThreads(now recorder.Time) {
	for tid, known := range m.threads {
		if now.Sub(known.recheck.next) > keepName {
			delete(m.threads, tid)
		}
	}
}

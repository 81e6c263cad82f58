package causal

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/internal/target"
	"xtop/recorder"
)

const maxDescriptors = 4096 // that are looked at in a process

// members are the job's processes and threads as last seen.
type members struct {
	processes map[*target.Process]*member
	threads   map[int]*thread
	// tickable are the threads that can have ticks, once armed is set. A refresh unsets it.
	tickable []*thread
	armed    bool
}

type member struct {
	*target.Process
	own      uint32 // its id in its own namespace
	mappings []target.Mapping
	program  string
	// noTicks says why its threads get none. It is not tried again before the process has run exec.
	noTicks error
	// When the handler of ticks was seen to be xtop's, and the ledger's lapses by then.
	verified recorder.Time
	lapses   int
}

type thread struct {
	process *member
	tid     int
	id      ledger.ThreadID
	// Its time on a core and waiting for one: in all, and since the last refresh.
	ran, waited       time.Duration
	justRan, justWait time.Duration
	hits, justHits    int64
}

func ownID(status target.Status, field string, fallback int) uint32 {
	if ids := strings.Fields(status.Field(field)); len(ids) > 0 {
		if id, err := strconv.Atoi(ids[len(ids)-1]); err == nil {
			return uint32(id)
		}
	}
	return uint32(fallback)
}

func (m *members) refresh(job *target.Job, books *ledger.Ledger) error {
	job.Refresh()
	processes, threads := map[*target.Process]*member{}, map[int]*thread{}
	for _, p := range job.Processes() {
		mappings, err := p.Mappings()
		if err != nil || len(mappings) == 0 {
			continue
		}
		if err := books.Follow(mappings); err != nil {
			return err
		}
		known := m.processes[p]
		if known == nil || known.program != mappings[0].Path {
			status, _ := p.Status(p.PID)
			known = &member{Process: p, own: ownID(status, "NStgid", p.PID), program: mappings[0].Path}
			known.markFiles(books)
		}
		known.mappings, processes[p] = mappings, known
		tids, _ := p.Threads()
		for _, tid := range tids {
			t := m.threads[tid]
			if t == nil || t.process != known {
				status, _ := p.Status(tid)
				t = &thread{process: known, tid: tid, id: ledger.ThreadID{PID: known.own, TID: ownID(status, "NSpid", tid)}}
			}
			t.readTimes()
			hits := books.Account(t.id).Hits
			t.hits, t.justHits = hits, max(0, hits-t.hits)
			threads[tid] = t
		}
	}
	m.processes, m.threads, m.tickable, m.armed = processes, threads, nil, false
	return nil
}

// descriptors yields the numbers and targets of the process's open files.
func (p *member) descriptors(yield func(int, string) bool) {
	dir, err := os.Open(p.Path("fd"))
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxDescriptors)
	for _, name := range names {
		number, _ := strconv.Atoi(name)
		if link, err := os.Readlink(dir.Name() + "/" + name); err == nil && !yield(number, link) {
			return
		}
	}
}

// markFiles goes by names. Asking a file for its type could hang on a dead mount.
func (p *member) markFiles(books *ledger.Ledger) {
	for number, link := range p.descriptors {
		if strings.HasPrefix(link, "/") && !strings.HasPrefix(link, "/dev/") {
			books.MarkFile(p.own, uint32(number))
		}
	}
}

func (t *thread) readTimes() {
	var ran, waited time.Duration
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/schedstat", t.process.PID, t.tid))
	if _, err := fmt.Sscan(string(text), &ran, &waited); err != nil {
		stat, _ := t.process.Stat(t.tid)
		ran = stat.CPU
	}
	t.justRan, t.justWait = max(0, ran-t.ran), max(0, waited-t.waited)
	t.ran, t.waited = ran, waited
}

func (m *members) sorted() []*member {
	return slices.SortedFunc(maps.Values(m.processes), func(a, b *member) int { return cmp.Compare(a.PID, b.PID) })
}

func (m *members) warnings() (warnings []string) {
	owners, warned := map[uint32]int{}, false
	for _, p := range m.sorted() {
		if p.noTicks != nil && !warned {
			warned = true
			warnings = append(warnings, fmt.Sprintf("pid %d gets no ticks (%v), so its threads pause only at locks and system calls", p.PID, p.noTicks))
		}
		if other, taken := owners[p.own]; taken {
			return append(warnings, fmt.Sprintf("pids %d and %d have one id in their containers, and share an account: do not trust the result", other, p.PID))
		}
		owners[p.own] = p.PID
	}
	return warnings
}

package python

import (
	"encoding/binary"
	"time"
)

const (
	maxThreadState  = 512 // bytes read of one
	maxThreads      = 1 << 15
	maxInterpreters = 256

	// The offsets of tid in struct pthread on x86-64.
	glibcTID, muslTID = 0x2d0, 0x30

	firstRecheck, lastRecheck = 5 * time.Millisecond, 10 * time.Second
)

// A threadState is a PyThreadState as last read.
type threadState struct {
	addr    uint64
	serial  uint64 // an interpreter numbers its states as it puts them at the head of its list
	pthread uint64
	running bool // it has frames
	pages   []recentPage
}

// A thread is what is known of a thread that was asked for.
type thread struct {
	ownID   int // its id in the target's pid namespace
	recheck time.Time
	backoff time.Duration
}

// A threadTable finds the states of threads. A look-up costs a few reads, and one more for each state that is new.
type threadTable struct {
	memory  memory
	offsets *offsets
	runtime uint64
	// pthreadTID is where the C library keeps the thread's id in what a pthread_t points to; 0 when unknown.
	pthreadTID uint64
	ownID      func(tid int) (int, bool)
	now        func() time.Time

	threads map[int]*thread      // by xtop's id for the thread
	states  map[int]*threadState // by the target's
	newest  uint64               // the last serial seen in the main interpreter
}

// ThreadState returns the address of a thread's PyThreadState. That changes when C code that calls into Python
// makes a new state for each call, so a sampler that walks from an earlier answer should ask again afterwards.
func (in *Interpreter) ThreadState(tid int) (addr uint64, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if s := in.threads.find(tid); s != nil {
		return s.addr, true
	}
	return 0, false
}

func (tt *threadTable) find(tid int) *threadState {
	if len(tt.threads) >= maxThreads || len(tt.states) >= 2*maxThreads || tt.threads == nil {
		tt.threads, tt.states, tt.newest = map[int]*thread{}, map[int]*threadState{}, 0
	}
	t := tt.threads[tid]
	if t == nil {
		id, ok := tt.ownID(tid)
		if !ok {
			return nil
		}
		t = &thread{ownID: id, backoff: firstRecheck}
		tt.threads[tid] = t
	}
	if s := tt.verify(t.ownID); s != nil && s.running {
		return s
	}
	tt.scan(tt.newest)
	// A state can be listed before its thread takes it, so a thread that has none is looked for in the whole
	// list again, more and more seldom.
	if s, now := tt.states[t.ownID], tt.now(); (s == nil || !s.running) && !now.Before(t.recheck) {
		t.recheck, t.backoff = now.Add(t.backoff), min(2*t.backoff, lastRecheck)
		tt.scan(0)
	}
	return tt.states[t.ownID]
}

// verify returns the known state of a thread, unless that has been freed or has passed to another thread.
func (tt *threadTable) verify(id int) *threadState {
	known := tt.states[id]
	if known == nil {
		return nil
	}
	current, _, _, ok := tt.read(known.addr)
	if !ok || current.serial != known.serial || current.pthread != known.pthread {
		delete(tt.states, id)
		return nil
	}
	known.running = current.running
	return known
}

func (tt *threadTable) read(addr uint64) (s threadState, nativeID int, next uint64, ok bool) {
	o := tt.offsets
	var buf [maxThreadState]byte
	b := buf[:max(o.threadNext, o.threadSerial, o.threadPthread, o.threadNativeID, o.threadFrame)+8]
	if _, err := tt.memory.ReadMemory(b, addr); err != nil {
		return s, 0, 0, false
	}
	s = threadState{addr: addr, serial: word(b, o.threadSerial), pthread: word(b, o.threadPthread)}
	frame := word(b, o.threadFrame)
	if o.minor == 11 || o.minor == 12 {
		// A state with no evaluator points to a cframe inside itself.
		s.running = frame != 0 && !span{addr, maxThreadState}.contains(frame)
	} else {
		s.running = frame != 0
	}
	if o.threadNativeID != 0 {
		nativeID = int(word(b, o.threadNativeID))
	}
	return s, nativeID, word(b, o.threadNext), true
}

// scan notes the states of the main interpreter that are newer than after, and all those of other interpreters.
func (tt *threadTable) scan(after uint64) {
	budget := maxThreads
	interpreter, _ := readWord(tt.memory, tt.runtime+tt.offsets.runtimeInterpreters)
	for n := 0; interpreter != 0 && n < maxInterpreters; n++ {
		var b [16]byte
		spans := []span{{interpreter + tt.offsets.firstThread, 8}, {interpreter + tt.offsets.interpreterNext, 8}}
		if tt.memory.gather(b[:], spans) < len(spans) {
			return
		}
		interpreter = word(b[:], 8)
		main := interpreter == 0 // the oldest, so the last
		for addr, head := word(b[:], 0), true; addr != 0 && budget > 0; head, budget = false, budget-1 {
			s, nativeID, next, ok := tt.read(addr)
			if main && ok && head {
				tt.newest = s.serial
			}
			if !ok || main && s.serial == after {
				break
			}
			tt.note(s, nativeID)
			if addr = next; main && s.serial < after && !head {
				break
			}
		}
	}
}

// note files a state under its thread. Before 3.11 only the C library knows which that is, and after a fork some
// versions keep the parent's id.
func (tt *threadTable) note(s threadState, nativeID int) {
	ids := [2]int{nativeID}
	var b [4]byte
	if tt.pthreadTID != 0 {
		if _, err := tt.memory.ReadMemory(b[:], s.pthread+tt.pthreadTID); err == nil {
			ids[1] = int(binary.LittleEndian.Uint32(b[:]))
		}
	}
	for _, id := range ids {
		known := tt.states[id]
		switch {
		case id == 0:
		case known != nil && known.addr == s.addr:
			known.serial, known.pthread, known.running = s.serial, s.pthread, s.running
		// A state that waits for its new thread bears the id of the one that made it, and has no frames.
		case known == nil || s.running || s.serial > known.serial && !tt.isRunning(id):
			tt.states[id] = new(s)
		}
	}
}

func (tt *threadTable) isRunning(id int) bool {
	s := tt.verify(id)
	return s != nil && s.running
}

// findStateSlot returns where, from its pthread_t, each thread has the address of its state, or 0. CPython stores
// that under a pthread key, and glibc keeps the first keys' values inside struct pthread. The key's own place in
// _PyRuntime differs between builds, so the slot is found by looking for a known state in its thread's structure.
func (tt *threadTable) findStateSlot() uint16 {
	const firstKeysEnd = 0x510 // specific_1stblock, 32 pairs of words, ends here on x86-64
	interpreter, _ := readWord(tt.memory, tt.runtime+tt.offsets.runtimeInterpreters)
	addr, err := readWord(tt.memory, interpreter+tt.offsets.firstThread)
	for tries := 0; err == nil && tries < 8; tries++ {
		s, _, next, ok := tt.read(addr)
		if !ok {
			break
		}
		var pthread [firstKeysEnd]byte
		n, _ := tt.memory.ReadMemory(pthread[:], s.pthread)
		for offset := tt.pthreadTID; tt.pthreadTID == glibcTID && offset+8 <= uint64(n); offset += 8 {
			if word(pthread[:], offset) == addr {
				return uint16(offset)
			}
		}
		addr = next
	}
	return 0
}

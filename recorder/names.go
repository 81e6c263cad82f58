package recorder

import (
	"slices"
	"sync"
	"time"
)

// An address is a frame that waits for its name.
type address struct {
	module *Module
	addr   uint64
	owner  *dictionary
	frame  uint32
}

// A namer looks addresses up in the background, in two queues so that slow debug information delays no function name.
type namer struct {
	functions, sources lookupQueue
	// hurry lets source lookups start. They are held back at first, to leave the processor to the first graph.
	hurry func()
}

const (
	sourceDelay = time.Second
	// cachedNames spares the next segment the lookups of this one.
	cachedNames = 1 << 15
)

// newNamer returns a namer that calls found, from other goroutines, with each address's calls, innermost first.
func newNamer(found func(address, []Symbol)) *namer {
	released := make(chan struct{})
	n := &namer{hurry: sync.OnceFunc(func() { close(released) })}
	time.AfterFunc(sourceDelay, n.hurry)
	n.functions.cache.limit, n.sources.cache.limit = cachedNames, cachedNames
	n.functions.lookup = func(a address) []Symbol { return []Symbol{a.module.Symbols.Function(a.addr)} }
	n.functions.done = func(a address, calls []Symbol) {
		found(a, calls)
		n.sources.add(a)
	}
	n.sources.lookup = func(a address) []Symbol {
		<-released
		return a.module.Symbols.Source(a.addr)
	}
	n.sources.done = found
	return n
}

// wait reports whether every lookup ended within limit.
func (n *namer) wait(limit time.Duration) bool {
	n.hurry()
	deadline := time.Now().Add(limit)
	return n.functions.wait(limit) && n.sources.wait(time.Until(deadline))
}

// forget drops the lookups for a dictionary that can take no more names.
func (n *namer) forget(d *dictionary) {
	for _, q := range []*lookupQueue{&n.functions, &n.sources} {
		q.mu.Lock()
		q.queue = slices.DeleteFunc(q.queue, func(a address) bool { return a.owner == d })
		q.mu.Unlock()
	}
}

// A lookupQueue has a goroutine while it has work.
type lookupQueue struct {
	lookup func(address) []Symbol
	done   func(address, []Symbol)
	cache  recent[address, []Symbol] // by module and addr; only the goroutine uses it

	mu    sync.Mutex
	queue []address
	idle  chan struct{} // closed when the goroutine ends; nil without one
}

func (q *lookupQueue) add(addresses ...address) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, addresses...)
	if q.idle == nil && len(q.queue) > 0 {
		q.idle = make(chan struct{})
		go q.run()
	}
}

func (q *lookupQueue) run() {
	for a, ok := q.next(); ok; a, ok = q.next() {
		key := address{module: a.module, addr: a.addr}
		calls, known := q.cache.get(key)
		if !known {
			calls = q.lookup(a)
			q.cache.put(key, calls)
		}
		q.done(a, calls)
	}
}

func (q *lookupQueue) next() (address, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) == 0 {
		close(q.idle)
		q.queue, q.idle = nil, nil
		return address{}, false
	}
	a := q.queue[0]
	q.queue = q.queue[1:]
	return a, true
}

// wait reports whether the queue emptied within limit.
func (q *lookupQueue) wait(limit time.Duration) bool {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return true
	}
	select {
	case <-idle:
		return true
	case <-time.After(limit):
		return false
	}
}

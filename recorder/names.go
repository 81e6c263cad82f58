package recorder

import (
	"slices"
	"sync"
	"time"
)

// An address is a frame that waits for its name, or a symbol that waits for its source.
type address struct {
	module *Module
	addr   uint64
	symbol *Symbol
	owner  *dictionary
	frame  uint32

	pid     int          // of the first event that had the frame
	sources SourceReader // of that process; may be nil
	standIn bool         // it has been given a name that a LateSymbolizer may better
}

// A namer looks addresses up in the background, in several queues so that slow debug information or a slow disk delays
// no function name.
type namer struct {
	functions, late, lines, texts lookupQueue
	found                         func(address, []Symbol)

	mu     sync.Mutex
	parked []address // for the next turn of late

	// hurry lets source lookups start. They are held back at first, to leave the processor to the first graph.
	hurry func()
}

const (
	sourceDelay = time.Second
	// cachedNames spares the next segment the lookups of this one.
	cachedNames = 1 << 15
)

// newNamer returns a namer that calls, from other goroutines, found with each address's calls, innermost first, and
// quote with each of those that has a line.
func newNamer(found func(address, []Symbol), quote func(address)) *namer {
	released := make(chan struct{})
	n := &namer{found: found, hurry: sync.OnceFunc(func() { close(released) })}
	time.AfterFunc(sourceDelay, n.hurry)
	function := cached(func(a address) []Symbol { return []Symbol{a.module.Symbols.Function(a.addr)} })
	lines := cached(func(a address) []Symbol {
		<-released
		return a.module.Symbols.Source(a.addr)
	})
	n.functions.work = func(a address) {
		found(a, function(a))
		n.lines.add(a)
	}
	n.lines.work = func(a address) { n.named(a, lines(a)) }
	n.late.work, n.texts.work = n.lookUpLate, quote
	return n
}

// cached remembers answers by module and address, for one goroutine at a time.
func cached(lookup func(address) []Symbol) func(address) []Symbol {
	type key struct {
		module *Module
		addr   uint64
	}
	cache := recent[key, []Symbol]{limit: cachedNames}
	return func(a address) []Symbol {
		calls, known := cache.get(key{a.module, a.addr})
		if !known {
			calls = lookup(a)
			cache.put(key{a.module, a.addr}, calls)
		}
		return calls
	}
}

// add starts the lookups of new addresses, and those of generated code that had no name the last time.
func (n *namer) add(addresses []address) {
	n.mu.Lock()
	n.late.add(n.parked...)
	n.parked = nil
	n.mu.Unlock()
	for _, a := range addresses {
		if a.symbol != nil {
			n.quote(a, a.symbol)
		} else if _, late := a.module.Symbols.(LateSymbolizer); late {
			n.late.add(a)
		} else {
			n.functions.add(a)
		}
	}
}

func (n *namer) lookUpLate(a address) {
	symbol, known := a.module.Symbols.(LateSymbolizer).Lookup(a.addr)
	if known || !a.standIn {
		n.named(a, []Symbol{symbol})
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if a.standIn = true; !known && !a.owner.sealed.Load() {
		n.parked = append(n.parked, a)
	}
}

func (n *namer) named(a address, calls []Symbol) {
	n.found(a, calls)
	for i := range calls {
		n.quote(a, &calls[i])
	}
}

func (n *namer) quote(a address, s *Symbol) {
	if a.sources != nil && s.hasLine() {
		a.symbol = s
		n.texts.add(a)
	}
}

func (n *namer) queues() []*lookupQueue {
	return []*lookupQueue{&n.functions, &n.late, &n.lines, &n.texts}
}

// waitForFunctions waits, for at most limit, until every address has a name.
func (n *namer) waitForFunctions(limit time.Duration) { waitFor(limit, &n.functions, &n.late) }

// wait reports whether every lookup ended within limit.
func (n *namer) wait(limit time.Duration) bool {
	n.hurry()
	return waitFor(limit, n.queues()...)
}

func waitFor(limit time.Duration, queues ...*lookupQueue) bool {
	deadline := time.Now().Add(limit)
	return !slices.ContainsFunc(queues, func(q *lookupQueue) bool { return !q.wait(time.Until(deadline)) })
}

// forget drops the lookups for a dictionary that can take no more names.
func (n *namer) forget(d *dictionary) {
	d.sealed.Store(true)
	for _, q := range n.queues() {
		q.mu.Lock()
		q.queue = slices.DeleteFunc(q.queue, func(a address) bool { return a.owner == d })
		q.mu.Unlock()
	}
}

// A lookupQueue has a goroutine while it has work.
type lookupQueue struct {
	work func(address)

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
		q.work(a)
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

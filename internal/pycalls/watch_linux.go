package pycalls

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"xtop/internal/beat"
	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/target/inject"
)

// Mark is the first argument of the gettid calls that are events. The second is a Watch's Entry or Return.
const Mark = 0x6c6c616379706f78

const (
	renewEvery   = 250 * time.Millisecond
	leaseSeconds = 2
	loadLimit    = time.Second
	maxCopies    = 64 // places at which a fork may have inherited the library
)

type request struct {
	requestHead
	Name [256]byte
}

type requestHead struct {
	ID, Lease, Found int64
	Self             uint64
}

// ErrNotFound says that no process of the job has a function of the name yet.
var ErrNotFound = errors.New("no Python function has that name")

// A Watch keeps the functions of one name wrapped, in all of a job's interpreters. It is safe for concurrent use.
type Watch struct {
	// Entry and Return are the events before and after each call, the latter also if it raises an exception.
	Entry, Return uint64

	job      *target.Job
	stacks   *stacks.Resolver
	request  request
	copies   []uint64 // the addresses of the request
	refused  map[*target.Process]error
	stop     context.CancelFunc
	stopping sync.WaitGroup

	mu      sync.Mutex
	err     error
	partial bool
}

// Start watches the functions whose qualified name is name, or ends in a dot and name.
func Start(job *target.Job, resolver *stacks.Resolver, name string) (*Watch, error) {
	w := &Watch{job: job, stacks: resolver, request: request{requestHead: requestHead{ID: 1 + rand.Int64N(1<<40), Found: -1}}, err: ErrNotFound}
	if len(name) >= len(w.request.Name) || strings.ContainsRune(name, 0) {
		return nil, fmt.Errorf("a Python function's name has at most %d bytes, and no zero", len(w.request.Name)-1)
	}
	copy(w.request.Name[:], name)
	w.Entry, w.Return = uint64(2*w.request.ID), uint64(2*w.request.ID+1)
	var ctx context.Context
	ctx, w.stop = context.WithCancel(context.Background())
	w.stopping.Go(func() {
		for ctx.Err() == nil {
			w.serve(ctx)
			select {
			case <-ctx.Done():
			case <-beat.After(renewEvery):
			}
		}
	})
	return w, nil
}

// State says why no function is wrapped, if none is. partial is set if one is under Python 3.11.
func (w *Watch) State() (partial bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.partial, w.err
}

// Close ends the leases. Each wrapper takes itself out at its next call.
func (w *Watch) Close() {
	w.stop()
	w.stopping.Wait()
	for _, p := range w.job.Processes() {
		w.renew(p, 0)
	}
}

func lease() int64 { return time.Now().Unix() + leaseSeconds - 1 }

// serve loads the library into at most one process, so that the others' leases do not lapse meanwhile.
func (w *Watch) serve(ctx context.Context) {
	state, partial, loaded := ErrNotFound, false, false
	refused := map[*target.Process]error{}
	for _, p := range w.job.Processes() {
		interpreter := w.stacks.Process(p).Python()
		if interpreter == nil {
			continue
		}
		found, has := w.renew(p, lease())
		err := w.refused[p]
		if !has && err == nil && !loaded {
			loaded, err = true, w.load(ctx, p, interpreter.Version())
		}
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			refused[p] = err
		}
		if found > 0 {
			state, partial = nil, partial || strings.HasPrefix(interpreter.Version(), "3.11")
		} else if err != nil && state != nil {
			state = err
		}
	}
	w.refused = refused
	w.mu.Lock()
	defer w.mu.Unlock()
	w.partial, w.err = partial, state
}

// renew writes only where it has just read its own request, and through one descriptor, which an exec makes useless.
func (w *Watch) renew(p *target.Process, until int64) (found int64, has bool) {
	memory, err := os.OpenFile(p.Path("mem"), os.O_RDWR, 0)
	if err != nil {
		return 0, false
	}
	defer memory.Close()
	for _, at := range w.copies {
		var head requestHead
		err := binary.Read(io.NewSectionReader(memory, int64(at), int64(binary.Size(head))), binary.LittleEndian, &head)
		// A wrapper whose lease has lapsed may be gone, so that calls for a new one.
		if err == nil && head.ID == w.request.ID && head.Self == at && head.Lease >= time.Now().Unix() {
			_, err = memory.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(until)), int64(at)+8)
			return head.Found, err == nil
		}
	}
	return 0, false
}

func (w *Watch) load(ctx context.Context, p *target.Process, version string) error {
	if strings.HasSuffix(version, "t") {
		return errors.New("the calls of a free-threaded Python cannot be watched")
	}
	address, offset, err := requestPlace()
	if err != nil {
		return err
	}
	library := inject.Library{Name: fmt.Sprintf("xtop-python-%08x", rand.Uint32()), Image: slices.Clone(image), Entry: "xtop_wrap"}
	w.request.Lease = lease() + int64(loadLimit/time.Second)
	if _, err := binary.Encode(library.Image[offset:], binary.LittleEndian, &w.request); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, loadLimit)
	defer cancel()
	if err := inject.Load(ctx, p, library); err != nil {
		return err
	}
	mappings, err := p.Mappings()
	if at := slices.IndexFunc(mappings, func(m target.Mapping) bool { return m.Path == "/memfd:"+library.Name }); at >= 0 {
		w.copies = slices.Insert(w.copies[:min(len(w.copies), maxCopies)], 0, mappings[at].Start+address)
	}
	return err
}

// requestPlace returns where the request is in the loaded library, and in its file.
func requestPlace() (address, offset uint64, err error) {
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return 0, 0, errors.ErrUnsupported
	}
	symbols, err := file.DynamicSymbols()
	for _, s := range symbols {
		if s.Name == "xtop_request" {
			section := file.Sections[s.Section]
			return s.Value, s.Value - section.Addr + section.Offset, nil
		}
	}
	return 0, 0, errors.Join(errors.ErrUnsupported, err)
}

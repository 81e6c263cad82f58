package foreign

import (
	"bytes"
	"math"
	"regexp"
	"strconv"
	"strings"

	"xtop/recorder"
)

// torch.profiler writes Chrome's trace format: events with a phase, a category, a process, a thread, and times in
// microseconds. Those of a thread come category by category, and a GPU's work names its call by a correlation id, so
// all are kept, in a few bytes each, until the file ends. Any other trace of complete or paired events reads too.
type trace struct {
	*jsonReader
	found bool
	base  int64 // Unix nanoseconds at time 0
	host  string
	rank  int
	gpus  map[int]string

	names    []traceName
	nameIDs  map[string]uint32 // by role and spelling
	labels   map[string]int    // the ids given to processes and threads that have only names
	threads  map[threadID]*thread
	order    []*thread
	titles   map[threadID]string // a tid of -1 is the process
	works    []work
	earliest int64
	event    traceEvent
}

type threadID struct{ pid, tid int }

type thread struct {
	threadID
	slices []slice
	begun  []int // the slices that wait for their end
}

// A slice is a stretch of a thread's time.
type slice struct {
	start, end        int64
	name, correlation uint32
}

// A work is a kernel, copy or memset on a GPU.
type work struct {
	slice
	ready          int64 // the end of the one before it in its stream, or unknown
	bytes          uint64
	device, stream uint32
}

const unknownTime = math.MinInt64

// A role is what a category means here.
type role byte

const (
	operator role = iota
	python
	annotation
	step
	cudaCall
	kernel
	memcpy
	memset
	ignored
)

// roles has the categories of old versions too. The GPU's copies of annotations and waits repeat other events.
var roles = map[string]role{
	"python_function": python, "user_annotation": annotation,
	"cuda_runtime": cudaCall, "cuda_driver": cudaCall, "Runtime": cudaCall,
	"kernel": kernel, "Kernel": kernel, "gpu_memcpy": memcpy, "Memcpy": memcpy, "gpu_memset": memset, "Memset": memset,
	"gpu_user_annotation": ignored, "cuda_sync": ignored, "overhead": ignored, "Trace": ignored,
}

type traceName struct {
	recorder.Frame
	role role
}

// A traceEvent is reused from one to the next.
type traceEvent struct {
	threadID
	phase          byte
	role           role
	name, title    []byte
	start, length  int64
	timed          bool
	correlation    uint32
	device, stream int64
	bytes          int64
}

func newTrace(j *jsonReader) *trace {
	return &trace{
		jsonReader: j, rank: recorder.NoRank, earliest: math.MaxInt64, gpus: map[int]string{}, nameIDs: map[string]uint32{},
		labels: map[string]int{}, threads: map[threadID]*thread{}, titles: map[threadID]string{},
	}
}

func (t *trace) readMember(key string) bool {
	switch key {
	case "traceEvents":
		t.readEvents()
	case "baseTimeNanoseconds":
		t.base = t.whole(0)
	case "host_name":
		t.host = t.text()
	case "distributedInfo":
		for key := range t.members() {
			if string(key) == "rank" {
				t.rank = int(t.whole(recorder.NoRank))
			} else {
				t.skip()
			}
		}
	case "deviceProperties":
		for range t.elements() {
			t.readDevice()
		}
	default:
		return false
	}
	return true
}

func (t *trace) readDevice() {
	id, name := 0, ""
	for key := range t.members() {
		switch string(key) {
		case "id":
			id = int(t.whole(0))
		case "name":
			name = t.text()
		default:
			t.skip()
		}
	}
	t.gpus[id] = name
	t.hold(64 + len(name))
}

func (t *trace) readEvents() {
	t.found = t.decoder.StackDepth() > 0 // an array alone could be anything
	e := &t.event
	for range t.elements() {
		// The first byte of the name is for the role, which with it makes the key of nameIDs.
		*e = traceEvent{name: append(e.name[:0], 0), title: e.title[:0], device: -1, stream: -1}
		for key := range t.members() {
			t.readField(e, key)
		}
		t.found = t.found || e.phase != 0
		t.take(e)
	}
}

func (t *trace) readField(e *traceEvent, key []byte) {
	switch string(key) {
	case "ph":
		if phase := t.scalar(); len(phase) == 1 {
			e.phase = phase[0]
		}
	case "cat":
		e.role = roles[string(t.scalar())]
	case "name":
		e.name = append(e.name[:1], t.scalar()...)
	case "pid":
		e.pid = t.id()
	case "tid":
		e.tid = t.id()
	case "ts":
		e.start, e.timed = decimal(t.scalar(), 3)
	case "dur":
		var ok bool
		if e.length, ok = decimal(t.scalar(), 3); !ok {
			t.badf(`"dur" is not a number`)
		}
	case "args":
		t.readArguments(e)
	default:
		t.skip()
	}
}

func (t *trace) readArguments(e *traceEvent) {
	// Most events have said by now that none of their arguments matter.
	if t.decoder.PeekKind() != '{' || e.phase == 'X' && e.role == python {
		t.skip()
		return
	}
	for key := range t.members() {
		switch string(key) {
		case "correlation":
			e.correlation = uint32(t.whole(0))
		case "device":
			e.device = t.whole(-1)
		case "stream":
			e.stream = t.whole(-1)
		case "bytes":
			e.bytes = t.whole(0)
		case "name":
			e.title = append(e.title[:0], t.scalar()...)
		default:
			t.skip()
		}
	}
}

func (t *trace) id() int {
	const aboveAnyPID = 1 << 30
	text := t.scalar()
	if id, known := t.labels[string(text)]; known {
		return id
	}
	if id, ok := decimal(text, 0); ok || len(text) == 0 {
		return int(id)
	}
	t.labels[string(text)] = aboveAnyPID + len(t.labels)
	t.hold(64 + len(text))
	return t.labels[string(text)]
}

func (t *trace) take(e *traceEvent) {
	switch {
	case e.phase == 'M':
		if string(e.name[1:]) == "process_name" {
			e.tid = -1
		} else if string(e.name[1:]) != "thread_name" {
			return
		}
		t.titles[e.threadID] = strings.TrimSpace(unescape(e.title))
		t.hold(64 + len(e.title))
		return
	case e.role == ignored || e.phase != 'X' && e.phase != 'B' && e.phase != 'E':
		return
	case !e.timed:
		t.badf(`an event has no number for "ts"`)
		return
	}
	t.earliest = min(t.earliest, e.start)
	if e.role >= kernel && e.phase == 'X' {
		if e.device < 0 {
			e.device = int64(e.pid)
		}
		if e.stream < 0 {
			e.stream = int64(e.tid)
		}
		t.works = append(t.works, work{slice: t.sliceOf(e), bytes: uint64(max(0, e.bytes)), device: uint32(e.device), stream: uint32(e.stream)})
		t.hold(72)
		return
	}
	th := t.threads[e.threadID]
	if th == nil {
		th = &thread{threadID: e.threadID}
		t.threads[e.threadID], t.order = th, append(t.order, th)
		t.hold(heldPerName)
	}
	if last := len(th.begun) - 1; e.phase == 'E' && last >= 0 {
		s := &th.slices[th.begun[last]]
		s.end, th.begun = max(s.start, e.start), th.begun[:last]
	} else if e.phase != 'E' {
		if e.phase == 'B' {
			th.begun = append(th.begun, len(th.slices))
		}
		th.slices = append(th.slices, t.sliceOf(e))
		t.hold(36)
	}
}

func (t *trace) sliceOf(e *traceEvent) slice {
	return slice{start: e.start, end: e.start + max(0, e.length), name: t.nameOf(e), correlation: e.correlation}
}

var pythonName = regexp.MustCompile(`^(.+)\((\d{1,9})\): (.+)$`)

// nameOf leaves out what differs from call to call: the number of a step, and the address of an object.
func (t *trace) nameOf(e *traceEvent) uint32 {
	const stepName = "ProfilerStep"
	if bytes.HasPrefix(e.name[1:], []byte(stepName+"#")) {
		e.name, e.role = e.name[:1+len(stepName)], step
	} else if e.role == python && e.name[len(e.name)-1] == '>' {
		if at := bytes.LastIndex(e.name, []byte(" at 0x")); at > 0 {
			e.name = append(e.name[:at], '>')
		}
	}
	e.name[0] = byte(e.role)
	id, ok := t.nameIDs[string(e.name)]
	if ok {
		return id
	}
	symbol := recorder.Symbol{Name: unescape(e.name[1:])}
	switch e.role {
	case python:
		symbol.Kind = recorder.FramePython
		if m := pythonName.FindStringSubmatch(symbol.Name); m != nil {
			symbol.File, symbol.Name = m[1], m[3]
			symbol.Line, _ = strconv.Atoi(m[2])
		}
	case annotation, step:
		symbol.Kind = recorder.FrameMarker
	}
	id = uint32(len(t.names))
	t.nameIDs[string(e.name)], t.names = id, append(t.names, traceName{t.frame(symbol, ""), e.role})
	t.hold(len(e.name))
	return id
}

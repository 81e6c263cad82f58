package sched

import (
	_ "embed" // for the programs
	"errors"
	"io"
	"time"

	"github.com/cilium/ebpf"

	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/probes/internal/capture"
	"xtop/recorder"
)

//go:embed sched.bpf.o
var object []byte

// kernelFields are in the order of fields.h.
var kernelFields = []string{
	"task_struct.__state", "task_struct.tgid", "task_struct.comm",
	"task_struct.se.cfs_rq?", "cfs_rq.throttle_count?", // only with CPU limits for cgroups
	"task_struct.stack", "task_struct.pid_links", "pid.tasks", "pid_namespace.idr.idr_rt.xa_head?", "xa_node.slots?",
}

// switchPrograms cost every thread of the machine something, so they are attached only while they trace.
var switchPrograms = [][2]string{
	{"sched_switch", "on_switch"}, {"sched_wakeup", "on_wakeup"}, {"sched_waking", "on_waking"}, {"sched_wakeup_new", "on_new"},
}

// The ring is for the usual rate of stacks, or else for a stack of every wait.
const usualRing, largeRing = 4 << 20, 32 << 20

// A kernel is the loaded programs.
type kernel struct {
	*capture.Object
	links []io.Closer
	// Tracing last began at epoch, and unless it is on, ended at stopped.
	epoch, stopped recorder.Time

	done    work // as last read
	seen    map[uint32]*latencies
	tasks   []uint64
	threads []kernelThread
}

func loadKernel(root *target.Process, ringSize uint32) (*kernel, error) {
	o, err := capture.Load(capture.Options{Object: object, RingSize: ringSize, Fields: kernelFields, Root: root})
	if err != nil {
		return nil, err
	}
	k := &kernel{Object: o, seen: map[uint32]*latencies{}}
	err = o.Trace("sched_process_exec", "on_exec")
	if err = errors.Join(err, o.Maps["latencies"].Put(uint32(0), &latencies{})); err != nil {
		o.Close()
		return nil, err
	}
	o.Keep(switchLinks{k})
	return k, nil
}

// set changes one of the programs' variables, which fails only for a wrong name or size.
func (k *kernel) set(name string, value any) {
	if err := k.Variables[name].Set(value); err != nil {
		panic("BUG: " + err.Error())
	}
}

func (k *kernel) tracing() bool { return len(k.links) > 0 }

// start begins an epoch, which ends by itself after lease unless that is renewed.
func (k *kernel) start(lease time.Duration) error {
	k.forgetThreads()
	for _, p := range switchPrograms {
		link, err := k.Link(p[0], p[1])
		if err != nil {
			k.stop()
			return err
		}
		k.links = append(k.links, link)
	}
	k.epoch = recorder.Now()
	k.set("lease", k.epoch.Add(lease))
	k.set("epoch", k.epoch)
	return nil
}

// lapsed reports whether tracing has turned itself off.
func (k *kernel) lapsed() bool {
	var epoch recorder.Time
	return k.tracing() && k.Variables["epoch"].Get(&epoch) == nil && epoch == 0
}

func (k *kernel) stop() {
	if !k.tracing() {
		return
	}
	lapsed := k.lapsed()
	k.set("epoch", recorder.Time(0))
	if !lapsed || k.Variables["lease"].Get(&k.stopped) != nil { // a lapse leaves its time there
		k.stopped = recorder.Now()
	}
	for _, link := range k.links {
		link.Close()
	}
	k.links = nil
}

// switchLinks has the object's Detach stop the tracing.
type switchLinks struct{ *kernel }

func (l switchLinks) Close() error {
	l.stop()
	return nil
}

// readThreads returns the table, valid until the next call. An entry that is read while it changes can be inconsistent.
func (k *kernel) readThreads() []kernelThread {
	const batch = 256
	var cursor ebpf.MapBatchCursor
	count := 0
	for err := error(nil); err == nil; {
		if len(k.tasks) < count+batch {
			k.tasks, k.threads = append(k.tasks, make([]uint64, batch)...), append(k.threads, make([]kernelThread, batch)...)
		}
		var n int
		n, err = k.Maps["threads"].BatchLookup(&cursor, k.tasks[count:count+batch], k.threads[count:count+batch], nil)
		count += n
	}
	return k.threads[:count]
}

func (k *kernel) forgetThreads() {
	if k.epoch == 0 {
		return
	}
	if count := len(k.readThreads()); count > 0 {
		_, _ = k.Maps["threads"].BatchDelete(k.tasks[:count], nil) // what is left is ignored, being of another epoch
	}
}

// readWork returns what the programs have done since the last call.
func (k *kernel) readWork() work {
	var perCPU []work
	if k.Maps["work"].Lookup(uint32(0), &perCPU) != nil {
		return work{}
	}
	var sum work
	for _, w := range perCPU {
		sum.add(w, 1)
	}
	fresh := sum
	fresh.add(k.done, -1)
	k.done = sum
	return fresh
}

// readLatencies returns the latencies since the last call, by pid. Those that had no entry of their own are under 0.
func (k *kernel) readLatencies() map[int]*recorder.Calls {
	table, found := k.Maps["latencies"], map[int]*recorder.Calls{}
	var pid uint32
	var now latencies
	var unused []uint32
	for entries := table.Iterate(); entries.Next(&pid, &now); {
		if k.seen[pid] == nil {
			k.seen[pid] = &latencies{}
		}
		last := k.seen[pid]
		calls := &recorder.Calls{Total: now.Total - last.Total}
		for bucket, count := range &now.Buckets {
			if fresh := count - last.Buckets[bucket]; fresh != 0 {
				calls.Buckets = append(append(calls.Buckets, make([]uint64, bucket-len(calls.Buckets))...), uint64(fresh))
				calls.Count += int64(fresh)
			}
		}
		if *last = now; calls.Count > 0 {
			found[int(pid)] = calls
		} else if pid != 0 && !exists(int(pid)) {
			unused = append(unused, pid)
		}
	}
	for _, pid := range unused {
		if table.Delete(pid) == nil {
			delete(k.seen, pid)
		}
	}
	return found
}

// registers returns those that a thread had when it last entered the kernel.
func (k *kernel) registers(tid int) (regs unwind.Regs, ok bool) {
	var r [34]uint64 // struct pt_regs
	found, err := k.Programs["read_sleeper"].Run(&ebpf.RunOptions{Context: uint64(tid)})
	if err != nil || found == 0 || k.Variables["sleeper_registers"].Get(&r) != nil {
		return regs, false
	}
	return unwind.KernelRegs(r[:]), true
}

// allow sets how often stacks are taken, and how many may be until the next call.
func (k *kernel) allow(spacing time.Duration, stacks int64) {
	k.set("spacing", spacing)
	k.set("stacks_left", stacks)
}

package blockio

import (
	"context"
	_ "embed" // for the programs
	"os"
	"strconv"

	"xtop/internal/format"
	"xtop/internal/target"
	"xtop/probes/internal/capture"
	"xtop/probes/internal/latency"
	"xtop/recorder"
)

//go:embed blockio.bpf.o
var object []byte

// As in blockio.bpf.c.
var operations = [...]string{"disk read", "disk write", "disk flush", "disk discard", "other disk request"}

var probe = latency.Probe{
	Name: "io", Object: object, RingSize: 1 << 20, Attach: attach, Describe: describe,
	Fields: []string{
		"task_struct.bio_list", "request.bio", "bio.bi_next", "bio.bi_bdev", "bio.bi_opf", "bio.bi_iter.bi_size", "bio.bi_status",
		"block_device.bd_disk", "gendisk.disk_name",
	},
	KernelFrames: func(uint16) bool { return true },
	Explain: func(_ uint16, bytes uint64) string {
		if bytes == 0 {
			return ""
		}
		return format.Bytes(int64(bytes))
	},
	Fallback: latency.Counters{Probe: "io", Lacks: "bytes are counted, without requests, times or stacks", Read: readCounters}.Run,
}

// Config says what to probe and where the events go.
type Config = latency.Config

// Run collects until ctx ends, and emits the status of the io probe.
func Run(ctx context.Context, config Config) error { return probe.Run(ctx, config) }

// Check reports whether the probe loads and attaches. p may be nil.
func Check(p *target.Process) error { return probe.Check(p) }

func describe(op uint16, _ uint32, disk string) recorder.Operation {
	return recorder.Operation{Kind: recorder.CallBlockIO, Name: operations[op], Detail: disk}
}

// attach leaves the completions on, which cost little, so that a request is timed however long it takes.
func attach(o *capture.Object, _ *target.Job) (latency.Switches, error) {
	ends, err := latency.Tracepoints(o, "block_rq_complete", "on_request_done", "block_bio_complete", "on_bio_done")()
	if err == nil {
		o.Keep(ends)
	}
	return latency.Switches{Begins: latency.Tracepoints(o, "block_bio_queue", "on_queue")}, err
}

// readCounters adds up the threads, because the figures of a process include those of the children it has reaped.
func readCounters(p *target.Process) ([]recorder.Calls, error) {
	totals := []recorder.Calls{{Operation: describe(0, 0, "")}, {Operation: describe(1, 0, "")}}
	threads, err := p.Threads()
	for _, tid := range threads {
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/task/" + strconv.Itoa(tid) + "/io")
		totals[0].Bytes += int64(target.Status(text).Number("read_bytes"))
		totals[1].Bytes += int64(target.Status(text).Number("write_bytes"))
	}
	return totals, err
}

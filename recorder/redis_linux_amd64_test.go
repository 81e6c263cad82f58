package recorder_test

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/probes/cpu"
	"xtop/recorder"
	"xtop/recorder/internal/rectest"
)

// busyRedis starts a server under load. Over TCP its stacks are deeper and more varied than over a Unix socket.
func busyRedis(t *testing.T) int {
	server, benchmark := testenv.Tool(t, "redis-server"), testenv.Tool(t, "redis-benchmark")
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	port, log := strconv.Itoa(free.Addr().(*net.TCPAddr).Port), filepath.Join(t.TempDir(), "log")
	must(t, free.Close())
	redis := testenv.Start(t, exec.Command("sh", "-c", `echo ready; exec "$0" --bind 127.0.0.1 --port "$1" --save "" --logfile "$2"`, server, port, log))
	testenv.Eventually(t, "Redis to listen", func() bool {
		text, _ := os.ReadFile(log)
		return strings.Contains(string(text), "Ready to accept")
	})
	testenv.Start(t, exec.Command("sh", "-c",
		`echo ready; exec "$0" -h 127.0.0.1 -p "$1" -t set,get -r 100000 -n 100000 -c 20 -l >/dev/null 2>&1`, benchmark, port))
	return redis.PID
}

// A minute at 99 Hz is the hard case: at higher rates more samples share the same names and headers. The stacks are
// real, but are collected faster and then spread over the minute.
func TestRedisTakesAtMost12BytesASample(t *testing.T) {
	testenv.Root(t) // for kernel frames
	const count, period = 60 * 99, time.Second / 99
	job, err := target.NewJob(busyRedis(t))
	must(t, err)
	resolver := stacks.NewResolver()
	defer resolver.Close()
	var events testenv.Events
	var sampler sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sampler.Go(func() {
		if err := cpu.Run(ctx, cpu.Config{Job: job, Stacks: resolver, Sink: &events, Hz: 7999}); err != nil {
			t.Error(err)
		}
	})
	testenv.Eventually(t, "enough samples", func() bool { return len(testenv.EventsOf[*recorder.Sample](&events)) >= count })
	stop()
	sampler.Wait()

	r, random := rectest.New(t, recorder.Options{}), rand.New(rand.NewPCG(5, 6))
	for i, sample := range testenv.EventsOf[*recorder.Sample](&events)[:count] {
		at := time.Duration(i)*period + time.Duration(random.Int64N(int64(200*time.Microsecond)))
		sample.Time, sample.Period = r.At(at), period
		r.Emit(sample)
		if i%99 == 0 {
			for metric, limit := range map[recorder.Metric]int64{recorder.JobCPU: 100, recorder.JobRSS: 1 << 24, recorder.SelfCPU: 3, recorder.SelfRSS: 1 << 24} {
				r.Emit(&recorder.Reading{Time: r.At(at), Metric: metric, Value: random.Int64N(limit)})
			}
		}
		if i%84 == 83 { // as often as the writer would by itself
			r.Advance(at)
		}
	}
	each := float64(r.Finish().Overview().Size) / count
	t.Logf("%.1f bytes a sample", each)
	if each > 12 {
		t.Error("that is more than 12")
	}
}

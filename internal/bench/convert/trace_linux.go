package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"xtop/internal/bench/measure"
)

const (
	seedTrace    = "testdata/profiles/h200-torch-graph.json.gz"
	seedLaunches = 84
)

var moving = regexp.MustCompile(`"(ts|correlation|id)": (\d+)`)

// writeTrace repeats the events of a real trace, later each time, and returns how often.
func writeTrace(path string, size int) (copies int, err error) {
	packed, err := os.ReadFile(seedTrace)
	if err != nil {
		return 0, err
	}
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return 0, err
	}
	seed, err := io.ReadAll(r)
	if err != nil {
		return 0, err
	}
	from, to := bytes.Index(seed, []byte(`"traceEvents": [`))+len(`"traceEvents": [`), bytes.LastIndexByte(seed, ']')
	events := seed[from:to]
	copies = size/len(events) + 1
	return copies, unlessKept(path, func(path string) error {
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		w, numbers := bufio.NewWriterSize(f, 1<<20), moving.FindAllSubmatchIndex(events, -1)
		out := bytes.Clone(seed[:from])
		for i := range copies {
			at := 0
			for _, m := range numbers {
				n, _ := strconv.Atoi(string(events[m[4]:m[5]]))
				out, at = strconv.AppendInt(append(out, events[at:m[4]]...), int64(n+10_000*i), 10), m[5]
			}
			_, _ = w.Write(append(out, events[at:]...)) // Flush reports it
			out = append(out[:0], ',')
		}
		_, _ = w.Write(seed[to:])
		return cmp.Or(w.Flush(), f.Close())
	})
}

// timeCommand runs a command, and says what it took.
func timeCommand(cmd *exec.Cmd) (output []byte, took time.Duration, cost string, err error) {
	started := time.Now()
	output, err = cmd.CombinedOutput()
	if took = time.Since(started); cmd.ProcessState != nil {
		cost = fmt.Sprintf("%.2f s, %d MiB", took.Seconds(), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10)
	}
	return output, took, cost, err
}

func openTraces(xtop measure.Xtop, dir string) error {
	var times []float64
	for _, megabytes := range []int{100, 1000} {
		path := filepath.Join(dir, fmt.Sprint(megabytes, ".json"))
		copies, err := writeTrace(path, megabytes*1e6)
		if err != nil {
			return err
		}
		output, took, cost, err := timeCommand(xtop.Command("report", "--json", path))
		var report struct {
			Launches int `json:"launch_count"`
		}
		if err = cmp.Or(err, json.Unmarshal(output, &report)); err != nil || report.Launches != seedLaunches*copies {
			return fmt.Errorf("%d launches of %d: %w", report.Launches, seedLaunches*copies, err)
		}
		fmt.Printf("report of a %d MB trace with %d launches: %s\n", megabytes, report.Launches, cost)
		times = append(times, took.Seconds())
	}
	fmt.Printf("ten times the input takes %.1f times as long\n", times[1]/times[0])
	return nil
}

// refuseBombs gives xtop files that expand to 64 GiB. Both formats allow one member to follow another.
func refuseBombs(xtop measure.Xtop, dir string) error {
	const member, members = 16 << 20, 4096
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		return err
	}
	for _, bomb := range []struct{ format, head, unit string }{
		{"folded", "", "a;b 1\n"}, {"trace", "[", `{"ph":"X","ts":1},`}, {"pprof", "\x0a\x04\x08\x01\x10\x02", "\x12\x00"}, {"perf script", "", "a 1 1.0: cycles:\n"},
	} {
		for _, packer := range []string{"gzip", "zstd"} {
			pack := func(text string) []byte {
				if packer == "zstd" {
					return encoder.EncodeAll([]byte(text), nil)
				}
				var out bytes.Buffer
				w := gzip.NewWriter(&out)
				_, _ = w.Write([]byte(text)) // a Buffer takes every write
				_ = w.Close()
				return out.Bytes()
			}
			stream, body := []io.Reader{bytes.NewReader(pack(bomb.head + bomb.unit))}, pack(strings.Repeat(bomb.unit, member/len(bomb.unit)))
			for range members {
				stream = append(stream, bytes.NewReader(body))
			}
			cmd := exec.Command("prlimit", "--data=536870912", string(xtop), "report", "-")
			cmd.Stdin, cmd.Env = io.MultiReader(stream...), append(os.Environ(), "TMPDIR="+dir)
			output, _, cost, _ := timeCommand(cmd)
			if cmd.ProcessState.ExitCode() != 1 {
				return fmt.Errorf("%s in %s was not refused: %.500s", bomb.format, packer, output)
			}
			fmt.Printf("%s in %s: %s: %s", bomb.format, packer, cost, output)
		}
	}
	return nil
}

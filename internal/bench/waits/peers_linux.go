package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"xtop/internal/bench/measure"
	"xtop/recorder/query"
)

// A peer is a running tool of libbpf-tools.
type peer struct {
	*exec.Cmd
	output bytes.Buffer
}

// startPeer returns once the tool has attached, which it does not always say, so it is seen from its descriptors.
func startPeer(name string, args ...string) (*peer, error) {
	p := &peer{Cmd: exec.Command(name, args...)}
	p.Stdout, p.SysProcAttr = &p.output, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.Start(); err != nil {
		return nil, fmt.Errorf("install libbpf-tools: %w", err)
	}
	dir := fmt.Sprintf("/proc/%d/fd/", p.Process.Pid)
	for range 500 {
		time.Sleep(20 * time.Millisecond)
		fds, _ := os.ReadDir(dir)
		for _, fd := range fds {
			if file, _ := os.Readlink(dir + fd.Name()); strings.Contains(file, "bpf_link") {
				time.Sleep(500 * time.Millisecond)
				return p, nil
			}
		}
	}
	return nil, errors.Join(fmt.Errorf("%s did not attach", name), p.stop())
}

func (p *peer) stop() error { return errors.Join(p.Process.Signal(os.Interrupt), p.Wait()) }

// numbers returns the groups of each match in the tool's output.
func (p *peer) numbers(pattern string) (rows [][]float64) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(p.output.String(), -1) {
		var row []float64
		for _, text := range match[1:] {
			value, _ := strconv.ParseFloat(text, 64) // the patterns allow only digits
			row = append(row, value)
		}
		rows = append(rows, row)
	}
	return rows
}

// peers runs xtop, runqlat and offcputime together on threads that start and end while all three watch.
func (c *comparison) peers() error {
	program, err := c.compile("contend")
	if err != nil {
		return err
	}
	target, err := measure.Start(exec.Command(program))
	if err != nil {
		return err
	}
	defer target.Kill()
	pid := strconv.Itoa(target.PID)
	queues, err := startPeer("runqlat", "-p", pid)
	if err != nil {
		return err
	}
	waits, err := startPeer("offcputime", "-p", pid)
	if err != nil {
		return errors.Join(err, queues.stop())
	}
	r, err := c.record(target.PID, "--probes", "offcpu,sched", "--budget", "100")
	if err == nil {
		_, err = target.Ask("go")
		_, stopErr := r.Stop()
		err = errors.Join(err, stopErr)
	}
	if err := errors.Join(err, queues.stop(), waits.stop()); err != nil {
		return err
	}
	recorded, err := query.Open(r.File)
	if err != nil {
		return err
	}
	defer recorded.Close() //nolint:errcheck // only read
	fmt.Print("| | xtop | libbpf-tools | Difference |\n|---|---|---|---|\n")
	compareOffCPU(recorded, target.PID, waits)
	return c.compareQueues(r.File, queues)
}

func printRow(name, unit string, own, peer float64) {
	fmt.Printf("| %s | %.0f%s | %.0f%s | %+.1f%% |\n", name, own, unit, peer, unit, 100*(own/peer-1))
}

func compareOffCPU(recorded *query.Session, pid int, waits *peer) {
	var workers query.Filter
	for _, t := range recorded.ThreadTimes(query.Filter{}) {
		if t.TID != pid {
			workers.TIDs = append(workers.TIDs, t.TID)
		}
	}
	var microseconds float64
	for _, row := range waits.numbers(`(?m)^\s+-\s+\S+ \((\d+)\)\n\s+(\d+)$`) {
		if int(row[0]) != pid {
			microseconds += row[1]
		}
	}
	printRow("Off-CPU time, against `offcputime`", " ms", float64(recorded.Profile(workers, query.OffCPU).Total)/1e6, microseconds/1e3)
}

// compareQueues puts xtop's latencies in runqlat's buckets, since runqlat has no total but what its buckets give.
func (c *comparison) compareQueues(file string, queues *peer) error {
	var view struct {
		Rows []struct {
			Histogram []struct {
				Middle time.Duration `json:"middle_ns"`
				Count  float64
			}
		}
	}
	if err := c.xtop.Report(&view, file, "sched"); err != nil {
		return err
	}
	var count, total, peerCount, peerTotal float64
	for _, row := range view.Rows {
		for _, cell := range row.Histogram {
			high := 1<<max(1, bits.Len64(uint64(cell.Middle.Microseconds()))) - 1
			low := (high + 1) / 2 &^ 1
			count, total = count+cell.Count, total+cell.Count*float64(low+high)/2
		}
	}
	for _, row := range queues.numbers(`(\d+) -> (\d+)\s+: (\d+)`) {
		peerCount, peerTotal = peerCount+row[2], peerTotal+row[2]*(row[0]+row[1])/2
	}
	printRow("Waits for a core, against `runqlat`", "", count, peerCount)
	printRow("Their time, by the middles of `runqlat`'s buckets", " ms", total/1e3, peerTotal/1e3)
	return nil
}

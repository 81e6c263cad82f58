package main

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"xtop/internal/bench/measure"
)

// A probe is one job, for both tools. In the script, FUNCTION stands for the site.
type probe struct {
	name     string
	programs []string
	script   string
}

var probes = []probe{
	{"count", []string{"count"}, "uprobe:FUNCTION { @n = count() }"},
	{"entry, return and histogram", []string{"enter", "leave"},
		"uprobe:FUNCTION { @start[tid] = nsecs } uretprobe:FUNCTION { @h = hist(nsecs - @start[tid]) } END { clear(@start) }"},
}

const ownCalls, peerCalls = 200_000, 10_000

// hitCosts takes turns between an unhooked target, one under the engine and one under bpftrace.
func (c *comparison) hitCosts() error {
	fmt.Println("| Probe | Threads | xtop, ns a call | bpftrace | Ratio |\n|---|---|---|---|---|")
	for _, p := range probes {
		if err := c.hitCost(p); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

func (c *comparison) hitCost(p probe) (err error) {
	var targets [3]*measure.Program // bare, ours and theirs
	for i, path := range []string{c.target, c.target, c.peerTarget} {
		if targets[i], err = measure.Start(exec.Command(path)); err != nil {
			return err
		}
		defer targets[i].Kill()
	}
	job, instance, err := c.hook(targets[1].PID, p.programs...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, job.Close()) }()
	peer, err := c.startPeer(p, targets[2].PID)
	if err != nil {
		return err
	}
	defer peer.Kill()

	added, err := c.addedCosts(targets[:])
	if err != nil {
		return err
	}
	for i, cost := range added {
		fmt.Printf("| %s | %d | %.1f | %.0f | 1/%.1f |\n", p.name, i+1, cost[0], cost[1], cost[1]/cost[0])
	}
	made := uint64(c.batches())
	var counted uint64
	for _, values := range instance.Map("counts").All() {
		for _, n := range values.Sum() {
			counted += n
		}
	}
	if theirs := peerCount(peer); counted != made*ownCalls || theirs != made*peerCalls {
		return fmt.Errorf("xtop counted %d of %d calls, and bpftrace %d of %d", counted, made*ownCalls, theirs, made*peerCalls)
	}
	return nil
}

// addedCosts returns, for one thread and for two, the median of what a call costs each target more than it does the
// first. The last is the peer's. All take turns, so that drift in the machine's speed cancels.
func (c *comparison) addedCosts(targets []*measure.Program) (added [2][]float64, _ error) {
	costs := map[[2]int][]float64{}
	for range c.rounds {
		for threads := range added {
			for i, target := range targets {
				calls := ownCalls
				if i == len(targets)-1 {
					calls = peerCalls
				}
				answer, err := target.Ask(fmt.Sprint("call ", threads+1, " ", calls))
				if err != nil {
					return added, err
				}
				cost, _ := strconv.ParseFloat(answer, 64)
				costs[[2]int{threads, i}] = append(costs[[2]int{threads, i}], cost)
			}
		}
	}
	for threads := range added {
		for i := 1; i < len(targets); i++ {
			added[threads] = append(added[threads], measure.Median(costs[[2]int{threads, i}])-measure.Median(costs[[2]int{threads, 0}]))
		}
	}
	return added, nil
}

// batches is how many times addedCosts has a thread of each target make its calls.
func (c *comparison) batches() int { return (1 + 2) * c.rounds }

func (c *comparison) startPeer(p probe, pid int) (*measure.Program, error) {
	// A timer fires only once every probe is attached.
	script := strings.ReplaceAll(p.script, "FUNCTION", c.peerTarget+":probed") + ` interval:ms:500 { printf("ready\n") }`
	peer, err := measure.Launch(exec.Command("bpftrace", "-B", "line", "-f", "json", "-p", strconv.Itoa(pid), "-e", script))
	for line := ""; err == nil && !strings.Contains(line, "ready"); {
		line, err = peer.Line()
	}
	return peer, err
}

// peerCount ends bpftrace, and adds up the counts that it prints.
func peerCount(peer *measure.Program) (total uint64) {
	_ = syscall.Kill(peer.PID, syscall.SIGINT)
	for {
		line, err := peer.Line()
		if err != nil {
			return total
		}
		for _, match := range countPattern.FindAllStringSubmatch(line, -1) {
			n, _ := strconv.ParseUint(match[1], 10, 64)
			total += n
		}
	}
}

var countPattern = regexp.MustCompile(`"(?:@n|count)": (\d+)`)

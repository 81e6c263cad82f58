package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"time"

	"xtop/internal/bench/measure"
)

// hotSet uses referenced bits, which every kernel has and which leave the machine's DAMON alone.
func (b *bench) hotSet(pages string) error {
	cmd := exec.Command(b.hot, "1024", "50")
	if pages == "huge" {
		cmd.Args = append(cmd.Args, pages)
	}
	p, err := measure.Start(cmd)
	if err != nil {
		return err
	}
	defer p.Kill()
	r, err := b.record(p, "heat", "--probes", "heat", "--heat-source", "referenced")
	if err != nil {
		return err
	}
	time.Sleep(5 * time.Second)
	usage, err := r.Stop()
	var view struct {
		Rows []struct {
			Hot  float64 `json:"hot_bytes"`
			Huge float64 `json:"huge_bytes"`
		}
		Intervals []struct {
			Length time.Duration `json:"duration_ns"`
		}
	}
	if err := cmp.Or(err, b.xtop.Report(&view, r.File, "heat")); err != nil || len(view.Rows) == 0 {
		return cmp.Or(err, fmt.Errorf("%s has no intervals", r.File))
	}
	length := view.Intervals[len(view.Intervals)-1].Length
	lost, held, err := intervalCost(p)
	fmt.Printf("100 MiB hot in 1 GiB of %s pages (%.0f MiB huge): %.1f MiB found, every %.0f s; the thread loses %s, and would lose %s if it waited for xtop's walks; xtop %.1f%% of a core\n",
		pages, view.Rows[0].Huge/(1<<20), view.Rows[0].Hot/(1<<20), length.Seconds(),
		lost.Scale(1/length.Seconds()).Percent(), lost.Plus(held).Scale(1/length.Seconds()).Percent(), 100*usage.CPU.Seconds()/usage.Wall.Seconds())
	return err
}

// intervalCost does what xtop does at an interval's end, 200 times, in turns with doing nothing. It returns the seconds of
// work that the thread loses each time, and the seconds for which the process's address space is locked.
func intervalCost(p *measure.Program) (lost, held measure.Estimate, err error) {
	const rounds, recovery = 200, 15 * time.Millisecond
	var speeds [2][]float64
	var walks, windows []float64
	for i := range 2 * rounds {
		var before, after [2]float64
		first, _ := p.Ask("rounds")
		began := time.Now()
		if i%2 == 0 {
			if _, err = os.ReadFile(fmt.Sprintf("/proc/%d/smaps", p.PID)); err == nil {
				err = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.PID), []byte("1"), 0)
			}
			walks = append(walks, time.Since(began).Seconds())
			time.Sleep(recovery)
			windows = append(windows, time.Since(began).Seconds())
		} else {
			time.Sleep(time.Duration(windows[len(windows)-1] * float64(time.Second)))
		}
		second, _ := p.Ask("rounds")
		if _, malformed := fmt.Sscan(first+" "+second, &before[0], &before[1], &after[0], &after[1]); cmp.Or(err, malformed) != nil {
			return lost, held, cmp.Or(err, malformed)
		}
		speeds[i%2] = append(speeds[i%2], (after[0]-before[0])/(after[1]-before[1]))
	}
	return measure.Added(speeds[0], speeds[1]).Scale(-measure.Mean(windows).Value), measure.Mean(walks), nil
}

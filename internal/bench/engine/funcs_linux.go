package main

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"xtop/internal/bench/measure"
)

// funcCosts takes turns between an unhooked target, two under xtop record --func, and one under bpftrace.
func (c *comparison) funcCosts(given, dir string) error {
	xtop, err := measure.Build(given, dir)
	if err != nil {
		return err
	}
	var targets [4]*measure.Program // bare, all timed, within the budget, and theirs
	for i, path := range []string{c.target, c.target, c.target, c.peerTarget} {
		if targets[i], err = measure.Start(exec.Command(path)); err != nil {
			return err
		}
		defer targets[i].Kill()
	}
	var recorders []*measure.Recorder
	for i, budget := range []string{"100", "3"} {
		r, err := xtop.Record(filepath.Join(dir, budget+".xtop"), targets[1+i].PID, "--probes", "funcs", "--func", "probed", "--budget", budget)
		if err == nil {
			err = r.AwaitProbe("funcs")
		}
		if err != nil {
			return err
		}
		recorders = append(recorders, r)
	}
	peer, err := c.startPeer(probes[1], targets[3].PID)
	if err != nil {
		return err
	}
	defer peer.Kill()

	fmt.Println("| Threads | --func, all timed | Counted, a sample timed | bpftrace | Ratio, all timed |\n|---|---|---|---|---|")
	added, err := c.addedCosts(targets[:])
	if err != nil {
		return err
	}
	for i, cost := range added {
		fmt.Printf("| %d | %.0f | %.0f | %.0f | 1/%.1f |\n", i+1, cost[0], cost[1], cost[2], cost[2]/cost[0])
	}
	return checkCounts(xtop, recorders, c.batches()*ownCalls)
}

func checkCounts(xtop measure.Xtop, recorders []*measure.Recorder, made int) error {
	for _, r := range recorders {
		var view struct{ Rows []struct{ Count int } }
		if _, err := r.Stop(); err != nil {
			return err
		}
		if err := xtop.Report(&view, r.File, "funcs"); err != nil {
			return err
		}
		if len(view.Rows) != 1 || view.Rows[0].Count != made {
			return fmt.Errorf("--func counted %v of %d calls", view.Rows, made)
		}
	}
	return nil
}

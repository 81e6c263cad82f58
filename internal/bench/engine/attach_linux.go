package main

import (
	"fmt"
	"os/exec"
	"slices"
	"time"

	"xtop/internal/bench/measure"
)

// attachTimes hooks the entry and return of a function that one thread of a new process calls without pause.
func (c *comparison) attachTimes() error {
	fmt.Println("| Waiting threads | Load, verify, attach and hook, ms | Running thread held | Waiting threads held |\n|---|---|---|---|")
	for _, idle := range []int{1, 100, 500} {
		var times [3][]float64
		for range (c.rounds + 1) / 2 {
			taken, err := c.attachOnce(idle)
			if err != nil {
				return err
			}
			for i, d := range taken {
				times[i] = append(times[i], d.Seconds()*1000)
			}
		}
		fmt.Print("| ", idle)
		for _, ms := range times {
			fmt.Printf(" | %.1f (%.1f)", measure.Median(ms), slices.Max(ms))
		}
		fmt.Println(" |")
	}
	return nil
}

func (c *comparison) attachOnce(idle int) (taken [3]time.Duration, err error) {
	p, err := measure.Start(exec.Command(c.target))
	if err != nil {
		return taken, err
	}
	defer p.Kill()
	for _, command := range []string{fmt.Sprint("idle ", idle-1), "spin"} {
		if _, err := p.Ask(command); err != nil {
			return taken, err
		}
	}
	start := time.Now()
	job, _, err := c.hook(p.PID, "enter", "leave")
	if err != nil {
		return taken, err
	}
	taken[0] = time.Since(start)
	taken[1], taken[2] = job.LongestStop()
	return taken, job.Close()
}

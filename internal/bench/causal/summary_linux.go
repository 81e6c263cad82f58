package main

import (
	"fmt"
	"math"

	"xtop/internal/bench/measure"
)

func (r result) print() {
	fmt.Printf("\n%-16s %7s %14s %8s %18s %8s\n", r.Name, "SHORTER", "TRUTH", "XTOP", "INTERVAL", "COZ")
	for _, c := range r.Cells {
		predicted, coz := "", ""
		if c.Gain != nil {
			predicted = fmt.Sprintf("%+8.1f %+8.1f to %+6.1f", 100**c.Gain, 100*c.Low, 100*c.High)
		}
		if c.Coz != nil {
			coz = fmt.Sprintf("%+8.1f", 100*(c.Truth.Value+*c.Coz))
		}
		fmt.Printf("%-16.16s %6.0f%% %14s %27s %s\n", c.Name, 100*c.Speedup, c.Truth.Percent(), predicted, coz)
	}
	fmt.Println()
}

// A score adds up cells.
type score struct {
	errors, cozErrors, widths []float64
	covered, missing          int
}

func (s *score) add(c cell) {
	if c.Coz != nil {
		s.cozErrors = append(s.cozErrors, 100*math.Abs(*c.Coz))
	}
	if c.Gain == nil {
		s.missing++
		return
	}
	s.errors, s.widths = append(s.errors, 100*math.Abs(*c.Gain-c.Truth.Value)), append(s.widths, 100*(c.High-c.Low))
	if c.Low <= c.Truth.Value && c.Truth.Value <= c.High {
		s.covered++
	}
}

func (s *score) print(name, rest string) {
	if len(s.errors) == 0 {
		return
	}
	coz := ""
	if len(s.cozErrors) > 0 {
		coz = fmt.Sprintf("%.1f", measure.Mean(s.cozErrors).Value)
	}
	fmt.Printf("%-13s %10.1f %6s %5d of %2d %12.1f  %s\n", name, measure.Mean(s.errors).Value, coz, s.covered, len(s.errors)+s.missing, measure.Median(s.widths), rest)
}

func summarise(folder string) {
	fmt.Printf("%-13s %10s %6s %11s %12s\n", "POINTS", "MEAN ERROR", "COZ'S", "COVERED", "MEDIAN WIDTH")
	var all score
	for _, s := range subjects {
		r, err := readResult(folder, s.name)
		if err != nil {
			continue
		}
		var own score
		for _, c := range r.Cells {
			if own.add(c); r.Group == jobs {
				all.add(c)
			}
		}
		own.print(r.Name, fmt.Sprintf("first: %.40s; right after 10 s: %v; %d warnings", r.First, r.EarlyRight, len(r.Warnings)))
	}
	all.print("all jobs", "")
}

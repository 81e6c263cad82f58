package main

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A profile counts samples by stack, written root first with semicolons.
type profile map[string]int

func parseFolded(text string) (profile, error) {
	p := profile{}
	for line := range strings.Lines(text) {
		space := strings.LastIndexByte(line, ' ')
		count, err := strconv.Atoi(strings.TrimSpace(line[space+1:]))
		if space < 0 || err != nil {
			return nil, fmt.Errorf("%q is not a folded stack", line)
		}
		p[line[:space]] += count
	}
	return p, nil
}

// parsePerfScript reads perf script -F tid,ip,sym: a line for each sample, then an indented one for each frame.
func parsePerfScript(text string) profile {
	p := profile{}
	for sample := range strings.SplitSeq(text, "\n\n") {
		if strings.TrimSpace(sample) == "" {
			continue
		}
		var names []string
		for _, frame := range slices.Backward(strings.Split(sample, "\n\t")[1:]) {
			_, name, _ := strings.Cut(strings.TrimSpace(frame), " ")
			names = append(names, name)
		}
		p[strings.Join(names, ";")]++
	}
	return p
}

// function matches a stack with one of these functions, whatever its package and whatever follows its name.
func function(names string) *regexp.Regexp {
	return regexp.MustCompile(`(^|;)(\w+(\.|::))*(` + names + `)($|[; (:])`)
}

func (p profile) samples() (n int) {
	for _, count := range p {
		n += count
	}
	return n
}

func (p profile) under(function *regexp.Regexp) (n int) {
	for stack, count := range p {
		if function.MatchString(stack) {
			n += count
		}
	}
	return n
}

// split returns the shares of all samples under w60, w30 and w10, and the largest error in points.
func (p profile) split() (text string, worst float64) {
	var shares []string
	for _, truth := range []float64{60, 30, 10} {
		share := 100 * float64(p.under(function(fmt.Sprint("w", truth)))) / float64(p.samples())
		shares, worst = append(shares, fmt.Sprintf("%.1f", share)), max(worst, math.Abs(share-truth))
	}
	return strings.Join(shares, " / "), worst
}

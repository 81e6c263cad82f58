package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"xtop/internal/bench/measure"
)

var (
	binary  = flag.String("xtop", "", "the binary whose screen is timed; built from the checkout if empty")
	parts   = flag.String("parts", "key,train,decode,outputs", "what to measure")
	length  = flag.Duration("train", 25*time.Second, "how long training is sampled; decoding gets a fifth of that")
	steps   = flag.Int("steps", 1000, "the steps whose outputs are compared")
	verbose = flag.Bool("v", false, "give a line for each kernel")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	card, err := exec.Command("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").Output()
	if err != nil {
		return fmt.Errorf("this needs an NVIDIA GPU: nvidia-smi: %w", err)
	}
	fmt.Println(strings.TrimSpace(string(card)))
	job, err := measure.Start(exec.Command("python3", "testdata/gpu/job.py"))
	if err != nil {
		return err
	}
	defer job.Kill()
	if _, err := job.Ask("flash"); err != nil {
		return err
	}
	for part := range strings.SplitSeq(*parts, ",") {
		switch part {
		case "train":
			err = errors.Join(err, timelines(job, part, *length))
		case "decode":
			err = errors.Join(err, timelines(job, part, *length/5))
		case "outputs":
			err = errors.Join(err, sameOutputs(job))
		case "key":
			err = errors.Join(err, keyToTimeline(job))
		default:
			return fmt.Errorf("there is no part called %q", part)
		}
	}
	return err
}

func sameOutputs(job *measure.Program) error {
	command := fmt.Sprint("outputs ", *steps)
	plain, err := job.Ask(command)
	if err != nil {
		return err
	}
	fmt.Println("outputs: unprobed, their digest is", plain)
	t, err := startTrace(job.PID)
	if err != nil {
		return err
	}
	probed, err := job.Ask(command)
	if err := errors.Join(err, t.stop()); err != nil {
		return err
	}
	fmt.Printf("outputs: %d steps with %d launches probed, identical: %t\n", *steps, len(t.timelines), plain == probed)
	t.printCoverage("outputs")
	if plain != probed {
		return errors.New("the outputs differ")
	}
	return nil
}

// keyToTimeline presses Enter on some rows of Launches, each in an xtop of its own, while the job trains.
func keyToTimeline(job *measure.Program) error {
	dir, err := os.MkdirTemp("", "xtop-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // a temporary directory
	xtop, err := measure.Build(*binary, dir)
	if err == nil {
		_, err = job.Ask("step train 2")
	}
	if err == nil {
		err = job.Send("forever train")
	}
	var times []time.Duration
	for _, kernel := range []string{"flash_fwd", "flash_bwd_dq", "SoftMaxForward", "silu_backward", "MeanOps"} {
		if err != nil {
			return err
		}
		var took time.Duration
		took, err = measure.LastStep(xtop.Command("attach", "--probes", "cuda", "--gpu-detail", "full", strconv.Itoa(job.PID)),
			measure.Step{Frame: regexp.MustCompile(`Launches`)},
			measure.Step{Keys: "3/" + kernel + "\r", Frame: regexp.MustCompile(`enter warps`)},
			measure.Step{Keys: "\r", Frame: regexp.MustCompile(`SM 0 `)})
		times = append(times, took.Round(time.Millisecond))
	}
	if err == nil {
		_, err = job.Ask("rest") // ends the steps
	}
	if err == nil {
		_, err = job.Line()
	}
	fmt.Printf("key to timeline: %v, at most %v\n", times, slices.Max(times))
	return err
}

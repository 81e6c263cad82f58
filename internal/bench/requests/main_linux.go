package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"xtop/internal/bench/measure"
	"xtop/recorder"
	"xtop/recorder/query"
)

type bench struct {
	xtop               measure.Xtop
	dir, python, llama string
	rounds             int
	length             time.Duration
}

func main() {
	var b bench
	binary := flag.String("xtop", "", "the binary to measure; built from the checkout if empty")
	parts := flag.String("parts", "llama,transformers,tls,agents", "what to measure")
	flag.StringVar(&b.dir, "keep", "", "a directory for the recordings")
	flag.StringVar(&b.python, "python", "python3", "the interpreter; for transformers it needs that package and PyTorch")
	flag.StringVar(&b.llama, "llama-server", "llama-server", "llama.cpp's server")
	flag.IntVar(&b.rounds, "rounds", 8, "of each comparison; with 0 a server's overhead is not measured")
	flag.DurationVar(&b.length, "length", 4*time.Second, "of a server's load, with a hog and without")
	flag.Parse()
	if err := b.run(*binary, strings.Split(*parts, ",")); err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(binary string, parts []string) (err error) {
	if b.dir == "" {
		if b.dir, err = os.MkdirTemp("", "xtop-bench"); err != nil {
			return err
		}
		defer os.RemoveAll(b.dir) //nolint:errcheck // a temporary directory
	}
	if b.dir, err = filepath.Abs(b.dir); err != nil {
		return err
	}
	if b.xtop, err = measure.Build(binary, b.dir); err != nil {
		return err
	}
	known := map[string]func() error{"llama": b.llamaServer, "transformers": b.transformersServer, "tls": b.clients, "agents": b.agents}
	for _, part := range parts {
		if known[part] == nil {
			return fmt.Errorf("there is no part named %q", part)
		}
		fmt.Printf("\n%s\n", part)
		err = errors.Join(err, known[part]())
	}
	return err
}

// have says so if a tool is missing.
func have(tool string) bool {
	_, err := exec.LookPath(tool)
	if err != nil {
		fmt.Printf("Skipped for want of %s.\n", tool)
	}
	return err == nil
}

func spansOf(file string, kind recorder.SpanKind) (spans []recorder.Span, err error) {
	s, err := query.Open(file)
	if err != nil {
		return nil, err
	}
	s.EachSpan(query.Filter{}, func(span query.Span) {
		if span.Kind == kind {
			spans = append(spans, span.Span)
		}
	})
	return spans, s.Close()
}

type finding struct {
	Kind, Evidence string
	Cost           time.Duration `json:"cost_ns"`
}

// first returns the costliest finding, or one of the kind "none".
func (b *bench) first(file string) (finding, error) {
	var view struct{ Rows []finding }
	err := b.xtop.Report(&view, file, "findings")
	return append(view.Rows, finding{Kind: "none"})[0], err
}

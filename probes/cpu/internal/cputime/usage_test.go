package cputime

import (
	"testing"
	"time"
)

const exampleStat = "7 (a) b) R 2 1 1 0 0 0 0 0 0 0 114 3 50 6 20 0 1 0 13 10764288 910\n"

func TestParseStatement(t *testing.T) {
	const ms = time.Millisecond
	want := statement{parent: 2, started: 13, own: Usage{1140 * ms, 30 * ms}, reaped: Usage{500 * ms, 60 * ms}}
	if got, ok := parseStatement([]byte(exampleStat)); !ok || got != want {
		t.Errorf("parsed %+v, %v", got, ok)
	}
}

func FuzzParseStatement(f *testing.F) {
	f.Add([]byte(exampleStat))
	f.Fuzz(func(t *testing.T, text []byte) {
		if s, _ := parseStatement(text); min(s.own.User, s.own.Kernel, s.reaped.User, s.reaped.Kernel) < 0 {
			t.Errorf("parsed %+v", s)
		}
	})
}

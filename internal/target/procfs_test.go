package target

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"xtop/internal/testenv/property"
	"xtop/recorder"
)

const statTail = " S 7 42 42 0 -1 4194304 100 0 0 0 30 12 0 0 20 0 3 0 9001 1000000 0 18446744073709551615 1 1 1 0 0 0 0 0 0 0 0 0 17 1 0 0 0 0 0\n"

func TestParseStatTakesAnyName(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		name := rapid.StringOfN(rapid.SampledFrom([]rune("() \nRZ1é")), 0, 15, -1).Draw(t, "name")
		got, err := parseStat([]byte("42 (" + name + ")" + statTail))
		if want := (Stat{Name: name, State: 'S', PPID: 7, CPU: 420 * time.Millisecond, Threads: 3, MinorFaults: 100, started: 9001}); err != nil || got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func FuzzParseStat(f *testing.F) {
	for _, seed := range []string{"42 (a) b)" + statTail, "42 )(" + statTail, "42 (a) S 1", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if stat, err := parseStat([]byte(text)); err == nil && !strings.Contains(text, "("+stat.Name+")") {
			t.Errorf("the name %q is not in the text", stat.Name)
		}
	})
}

const someMaps = `00400000-00452000 r-xp 00001000 08:02 173521      /opt/my app/bin (deleted)
7f00-8f00 rw-p 00000000 00:00 0 
9000-8000 r--p 00000000 00:00 0
nonsense
ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0                  [vsyscall]`

func TestParseMappings(t *testing.T) {
	want := []Mapping{
		{Start: 0x400000, End: 0x452000, Offset: 0x1000, Device: 8<<32 | 2, Inode: 173521, Path: "/opt/my app/bin", Deleted: true, Exec: true},
		{Start: 0x7f00, End: 0x8f00, Write: true},
		{Start: 0xffffffffff600000, End: 0xffffffffff601000, Path: "[vsyscall]", Exec: true},
	}
	if got := parseMappings([]byte(someMaps)); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzParseMappings(f *testing.F) {
	f.Add(someMaps)
	f.Fuzz(func(t *testing.T, text string) {
		for _, m := range parseMappings([]byte(text)) {
			if !m.Contains(m.Start) || strings.Contains(m.Path, "\n") {
				t.Errorf("got %+v", m)
			}
		}
	})
}

func TestParseBlocked(t *testing.T) {
	for text, want := range map[string]Blocked{
		"running\n":            {},
		"-1 0x7ff0 0x401000\n": {Call: -1, SP: 0x7ff0, PC: 0x401000},
		"202 0x1 0x2 0x3 0x4 0x5 0xa 0x10 0x20\n": {Call: 202, Args: [6]uint64{1, 2, 3, 4, 5, 10}, SP: 0x10, PC: 0x20},
	} {
		if got := parseBlocked(text); got != want {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}

func FuzzParseBlocked(f *testing.F) {
	f.Add("202 0x1 0x2 0x3 0x4 0x5 0xa 0x10 0x20\n")
	f.Fuzz(func(t *testing.T, text string) {
		b := parseBlocked(text)
		again := fmt.Sprintf("%d %s %#x %#x", b.Call, strings.Trim(fmt.Sprintf("%#x", b.Args), "[]"), b.SP, b.PC)
		if parseBlocked(again) != b {
			t.Errorf("%+v does not survive as %q", b, again)
		}
	})
}

// The kernel escapes a newline in a name, so a name cannot pass for another field.
func FuzzStatus(f *testing.F) {
	f.Add("TracerPid: 9")
	f.Fuzz(func(t *testing.T, name string) {
		s := Status("Name:\t" + strings.ReplaceAll(name, "\n", `\n`) + "\nTracerPid:\t12\nSigCgt:\t00ff\n")
		if s.Number("TracerPid") != 12 || s.Bits("SigCgt") != 255 || s.Field("Pid") != "" {
			t.Errorf("misread %q", s)
		}
	})
}

func TestRank(t *testing.T) {
	for environment, want := range map[string]int{
		"":                        recorder.NoRank,
		"LOCAL_RANK=1 MY_RANK=2":  recorder.NoRank,
		"SLURM_PROCID=1 RANK=12":  12,
		"RANK=captain PMI_RANK=3": 3,
		"RANK=-1 RANK= RANK=999999999999999999999": recorder.NoRank,
	} {
		if got := rank(strings.Fields(environment)); got != want {
			t.Errorf("%q: got %d, want %d", environment, got, want)
		}
	}
}

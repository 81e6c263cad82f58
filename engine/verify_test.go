package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"xtop/engine"
	"xtop/internal/testenv"
)

var lacking = regexp.MustCompile(`has no hook|is not supported|CO-RE relocation|no kernel symbols`)

// refusals loads an object with some NAME=VALUE settings, and returns the verdicts that are not ok.
func refusals(t *testing.T, data []byte, settings ...string) (refused []string, programs int) {
	t.Helper()
	o, err := engine.LoadObject(data)
	if err != nil {
		t.Fatal(err)
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if err := o.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	verdicts := o.Verify()
	for _, v := range verdicts {
		if v.Refusal != nil {
			if errors.Is(v.Refusal, errors.ErrUnsupported) != lacking.MatchString(v.Refusal.Error()) {
				t.Errorf("the refusal is of the wrong kind: %v", v.Refusal)
			}
			refused = append(refused, v.Refusal.Error())
		}
	}
	return refused, len(verdicts)
}

func TestCompiledProgramsVerify(t *testing.T) {
	t.Parallel()
	for _, cpu := range []string{"v1", "v3", "v4"} {
		_, data := testenv.BPFObject(t, "accepted", "-mcpu="+cpu)
		if refused, n := refusals(t, data, "unit=MICROSECONDS", "prefix=/"); len(refused) > 0 || n != 4 {
			t.Errorf("%s: of %d programs, refused %q", cpu, n, refused)
		}
		for setting, reason := range map[string]string{"use_task=true": "bpf_get_current_task", "last_slot=-99": "out of bounds"} {
			if refused, _ := refusals(t, data, setting); len(refused) != 1 || !strings.Contains(refused[0], reason) {
				t.Errorf("%s with %s: refused %q, want one program for %q", cpu, setting, refused, reason)
			}
		}
	}
}

func TestRefusalsNameTheLine(t *testing.T) {
	t.Parallel()
	_, data := testenv.BPFObject(t, "refused")
	source, err := os.ReadFile(testenv.Path(t, "testdata/bpf/refused.bpf.c"))
	if err != nil {
		t.Fatal(err)
	}
	refused, programs := refusals(t, data)
	if len(refused) != programs || programs != bytes.Count(source, []byte("// refused: ")) {
		t.Errorf("of %d programs, refused %q", programs, refused)
	}
	for i, line := range strings.Split(string(source), "\n") {
		if _, reason, ok := strings.Cut(line, "// refused: "); ok {
			want := regexp.MustCompile(fmt.Sprintf(`^instruction \d+ \(.+\): .*%s.*; at refused.bpf.c:%d: %s$`, reason, i+1, regexp.QuoteMeta(strings.TrimSpace(line))))
			if !slices.ContainsFunc(refused, want.MatchString) {
				t.Errorf("no refusal matches %s in %q", want, refused)
			}
		}
	}
}

func FuzzObject(f *testing.F) {
	for _, name := range []string{"accepted", "relocated", "types"} {
		_, data := testenv.BPFObject(f, name)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		o, err := engine.LoadObject(data)
		if err != nil {
			return
		}
		if len(o.Verify()) == 0 {
			t.Error("an object loads, and has no verdict")
		}
		if file, header, err := o.Compile(engine.CompileOptions{Arch: "arm64", Name: "x"}); err == nil && (len(file) == 0 || len(header) == 0) {
			t.Error("an object compiles to nothing")
		}
	})
}

package e2e

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"xtop/engine"
	"xtop/internal/testenv"
)

// storedHits returns what a crash now would leave of the variable hits.
func (s shell) storedHits(data []byte) uint64 {
	dir := s.TempDir() + "/copy"
	if os.CopyFS(dir, os.DirFS(s.path("maps"))) != nil {
		return 0
	}
	object, err1 := engine.LoadObject(data)
	arena, err2 := engine.NewArena(0)
	store, err3 := engine.OpenStore(dir, engine.StoreOptions{})
	if err := errors.Join(err1, err2, err3); err != nil {
		s.Fatal(err)
	}
	instance, err := arena.Instantiate(object, nil)
	if err == nil {
		_, err = store.Keep(instance)
	}
	if err = errors.Join(err, store.Close()); err != nil {
		s.Fatal(err)
	}
	defer arena.Close() //nolint:errcheck // nothing is lost
	values, _ := instance.Map(".bss").Lookup(make([]byte, 4))
	return values.Sum()[0]
}

func TestMapsPersist(t *testing.T) {
	for _, where := range []string{"target", "kernel"} {
		t.Run(where, func(t *testing.T) { mapsPersist(newShell(t), where == "kernel") })
	}
}

func mapsPersist(s shell, inKernel bool) {
	program := testenv.Compile(s, "gcc", "bench/calls.c", "-pthread")
	object, data := testenv.BPFObject(s, "kept", "-mcpu=v3")
	probe := func(object string, flags ...string) *exec.Cmd {
		flags = append([]string{"probe", object, "--json", "--attach", "hit=probed", "--persist", "maps"}, flags...)
		if inKernel {
			testenv.Root(s)
			return s.command(append(flags, "--kernel", "--", program)...)
		}
		return testenv.AsNobody(s.command(append(flags, "--", program)...))
	}
	// feed starts a probe whose command makes 100 calls, and then waits for the end of its input.
	feed := func(cmd *exec.Cmd) (*run, io.Closer) {
		input, err := cmd.StdinPipe()
		if err != nil {
			s.Fatal(err)
		}
		r := s.start(cmd)
		_, _ = io.WriteString(input, "call 1 100\n")
		return r, input
	}

	first, input := feed(probe(object, "--persist-window", "100ms"))
	testenv.Eventually(s, "the calls on disk", func() bool { return s.storedHits(data) == 100 })
	s.refuses(probe(object), 1, "another xtop (pid", "is using maps")
	_ = first.Process.Kill()
	input.Close()
	first.wait()

	log := s.read("maps/maps-00000000.log")
	larger, _ := testenv.BPFObject(s, "kept", "-mcpu=v3", "-DENTRIES=65")
	s.refuses(probe(larger), 1, "the map pairs", "max_entries was 64 and is 65", "untouched")
	if s.read("maps/maps-00000000.log") != log {
		s.Error("a refusal has changed the log")
	}

	// With this window, only the end saves.
	second, input := feed(probe(object, "--set", "credit=5", "--persist-window", "1h"))
	input.Close()
	s.contains(s.expect(second, 0).stderr.String(), "Restored from maps: .bss, .data, counts, pairs", "credit has its stored value")
	out := second.stdout.Bytes()
	maps := s.probeOutput(string(out[bytes.IndexByte(out, '{'):])).maps
	if len(maps["pairs"]) != 1 || maps["pairs"]["200"] == "" || maps["totals"]["3"] != "200" ||
		!strings.Contains(maps[".data"]["0"], `"credit":800`) || s.storedHits(data) != 200 {
		s.Errorf("after 200 calls in all: %v", maps)
	}
	if inKernel {
		return
	}

	// When the last save fails, the maps are still printed.
	cmd := probe(object, "--persist-window", "1h")
	cmd.Args = append(cmd.Args[:len(cmd.Args)-1], "sh", "-c", "rm -r maps; echo call 1 100 | "+program)
	third := s.expect(s.start(cmd), 1)
	s.contains(third.stderr.String(), "the maps cannot be saved", "has been removed")
	s.contains(third.stdout.String(), `"credit":700`)
}

func TestPersistRefusesBadInput(t *testing.T) {
	s := newShell(t)
	s.refuses(s.command("probe", "a.o", "--persist-window", "1s", "--", "true"), 2, "needs --persist")
	s.refuses(s.command("probe", "a.o", "--persist", "maps", "--persist-window", "1ms", "--", "true"), 2, "10ms or more")
	s.refuses(s.command("probe", "a.o", "--persist", "", "--", "true"), 2, "folder")
	s.refuses(s.command("probe", "gpu:calls", "--persist", "maps", "--", "true"), 1, "GPU")
}

//go:build long

package site

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"xtop/internal/testenv"
)

func TestLongLibrariesAgreeWithObjdump(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"libc.so.6", "libm.so.6", "libmvec.so.1"} {
		agreesWithObjdump(t, library(t, name))
	}
}

// hookEverything returns a copy of a file with a counter at every entry, exit, marker and system call.
func hookEverything(t *testing.T, path string) rewritten {
	f := open(t, path)
	var points []Point
	for _, fn := range functions(f) {
		points = append(points, pointsOf(f, fn)...)
	}
	for _, m := range check(f.Markers()) {
		points = append(points, m.Point)
	}
	calls, _ := f.Syscalls()
	plan := f.Plan(append(points, syscallPoints(calls)...))
	t.Logf("%s: %d patches, %d points refused", path, len(plan.Patches), len(plan.Refused))
	return rewrite(t, f, path, plan, -1)
}

// OpenSSL's assembly has tables among its code.
func TestLongTablesAreNoSystemCalls(t *testing.T) {
	t.Parallel()
	if _, missed := open(t, library(t, "libcrypto.so.3")).Syscalls(); len(missed) > 0 {
		t.Errorf("the bytes at %x are taken for system calls", missed)
	}
}

func TestLongProgramsRunWithEverythingHooked(t *testing.T) {
	t.Parallel()
	libc, libcxx := hookEverything(t, library(t, "libc.so.6")), hookEverything(t, library(t, "libstdc++.so.6"))
	const script = `
import hashlib, json, re, threading, decimal, pydoc
out = []
def work(): out.append(json.dumps(sorted(re.findall(r"\w+", pydoc.render_doc(decimal)))) + "%.9g" % 2**.5)
threads = [threading.Thread(target=work) for _ in range(3)]
[t.start() for t in threads]; [t.join() for t in threads]
print("ready", hashlib.md5("".join(out).encode()).hexdigest(), sep="\n", flush=True); input()`
	const shell = `f() { (($1 < 2)) && echo $1 || echo $(($(f $(($1-1))) + $(f $(($1-2))))); }
		declare -A a; for w in {a..z}{0..9}; do [[ $w =~ ([a-m])(.) ]] && a[${BASH_REMATCH[1]^^}]+=$w; done
		echo ready; printf '%s %q %5.2f\n' "$(f 6)" "${a[*]}" 3.14159; read`
	for name, c := range map[string]struct {
		path string
		args []string
	}{
		"python": {testenv.Tool(t, "/usr/bin/python3"), []string{"-c", script}},
		"bash":   {testenv.Tool(t, "bash"), []string{"-c", shell}},
		"c++":    {buildShapes(t), []string{"catches", "shops", "table"}},
		"go":     {testenv.CompileGo(t, "sites/gocalls/main.go"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program := hookEverything(t, c.path)
			cmd := exec.Command(program.path, c.args...)
			cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+filepath.Dir(libc.path)+":"+filepath.Dir(libcxx.path))
			want, got := start(t, exec.Command(c.path, c.args...)), start(t, cmd)
			if got.result != want.result {
				t.Errorf("result %q, want %q", got.result, want.result)
			}
			for _, file := range map[string][]rewritten{"go": {program}, "c++": {libc, libcxx}, "bash": {program, libc}, "python": {program, libc}}[name] {
				passed, reached := file.counts(t, got), 0
				for p := range file.counters {
					reached += int(min(passed(p), 1))
				}
				if t.Logf("%s: passed %d of %d points", filepath.Base(file.path), reached, len(file.counters)); reached < 20 {
					t.Errorf("%s did not run from its patches", file.path)
				}
			}
		})
	}
}

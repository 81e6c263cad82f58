package e2e

import (
	"os"
	"regexp"
	"runtime"
	"testing"

	"xtop/internal/testenv"
)

func TestTheCompiledExample(t *testing.T) {
	s := newShell(t)
	example := func(name string) string {
		text, err := os.ReadFile(testenv.Path(t, "docs/examples/compiled/"+name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	object, _ := testenv.BPFObject(t, "../../docs/examples/compiled/limit")
	compile := []string{"bpf", "compile", object, "--target", runtime.GOARCH, "--set", "quota=500", "-o", "limit.o"}
	s.ok(compile...)
	s.write("server.c", example("server.c"))
	s.expect(s.start(s.program(testenv.Tool(t, "gcc"), "-Wall", "-Werror", "server.c", "limit.o", "-o", "server")), 0)
	s.contains(s.expect(s.start(s.program("./server")), 0).stdout.String(),
		"admitted 3 of 4\n", "client 7 used 500\n", "client 8 used 100\n", "denied 300 to client 7\n")
	comments := regexp.MustCompile(`//.*`)
	if made := s.read("limit.h"); comments.ReplaceAllString(made, "") != comments.ReplaceAllString(example("limit.h"), "") {
		t.Errorf("docs/examples/compiled/limit.h is stale. It is now:\n%s", made)
	}
	if s.ok(compile[:len(compile)-2]...) != s.read("limit.o") {
		t.Error("standard output gets other code")
	}

	s.refuses(s.command(compile...), 1, "already exists")
	s.write("limit.h", "struct mine;\n")
	s.refuses(s.command(append(compile, "--force")...), 1, "xtop did not make it", "--header")
	s.refuses(s.command(append(compile, "--header", "new.h")...), 1, "limit.o already exists")
	s.refuses(s.command(append(compile, "--force", "--header", s.path("limit.o"))...), 2, "a file of its own")
	s.refuses(s.command(append(compile, "--name", "9 lives")...), 2, "identifier")
	if s.read("limit.h") != "struct mine;\n" || len(s.files("new.h")) > 0 {
		t.Error("a refusal has changed the headers")
	}
	s.refuses(s.command("bpf", "compile", "gpu:calls", "--target", "arm64"), 1, "is for the GPU")
	markers, _ := testenv.BPFObject(t, "../../docs/examples/markers", "-D__TARGET_ARCH_x86")
	s.refuses(s.command("bpf", "compile", markers, "--target", "amd64"), 1, "refused on_marker", "needs xtop")
}

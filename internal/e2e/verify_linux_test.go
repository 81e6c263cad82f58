package e2e

import (
	"testing"

	"xtop/internal/testenv"
)

func TestBPFVerify(t *testing.T) {
	s := newShell(t)
	object, _ := testenv.BPFObject(t, "accepted")
	s.contains(s.ok("bpf", "verify", object), "ok       enter (uprobe): ", "ok       scanned (usdt): ")

	r := s.expect(s.start(s.command("bpf", "verify", object, "--set", "use_task=true")), 1)
	s.contains(r.stdout.String(), "refused  enter (uprobe): instruction ", "ok       leave ")
	s.contains(r.stderr.String(), "refused 1 of 4", "bpf_get_current_task is not supported", "accepted.bpf.c:")

	s.refuses(s.command("bpf", "verify", object, "--set", "use_task"), 2, "NAME=VALUE")
	s.refuses(s.command("bpf", "verify", object, "--set", "units=1"), 1, `no variable "units"`, "unit, use_task")
	s.refuses(s.command("bpf", "verify", "absent.o"), 1, "absent.o", "clang")
	s.refuses(s.command("bpf", "verify", binary), 1, "cannot load", "clang")
}

package target

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
)

func TestDenialNamesCauseAndRemedy(t *testing.T) {
	const (
		user  Status = "Uid:\t1000\t1000\t1000\t1000\nCapEff:\t0\n"
		other Status = "Uid:\t33\t33\t33\t33\n"
		root  Status = "Uid:\t0\t0\t0\t0\nCapEff:\t1ffffffffff\n"
		boxed Status = "Uid:\t0\t0\t0\t0\nCapEff:\ta80425fb\n"
	)
	for _, c := range []struct {
		theirs, own          Status
		scope, cause, remedy string
	}{
		{other, user, "1", "uid 33", "sudo xtop attach 7"},
		{user, user, "1", "ptrace_scope is 1", "xtop run"},
		{user, user, "2", "ptrace_scope is 2", "sudo"},
		{user, root, "3", "ptrace_scope is 3", "reboot"},
		{user, user, "", "not dumpable", "sudo"},
		{user, root, "1", "security policy", "seccomp"},
		{other, boxed, "0", "uid 33", "SYS_PTRACE"},
	} {
		err := denial(7, c.theirs, c.own, c.scope)
		if !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), c.cause) || !strings.Contains(err.Error(), c.remedy) {
			t.Errorf("got %q, want %q and %q", err, c.cause, c.remedy)
		}
	}
}

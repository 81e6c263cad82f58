package target

import (
	"slices"
	"strings"
	"testing"
)

func TestCgroupMounts(t *testing.T) {
	const mountinfo = `24 1 0:22 / /sys/fs/cgroup rw - tmpfs tmpfs rw
25 24 0:23 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
26 24 0:24 /job /my\040groups rw - cgroup2 cgroup2 rw
 - cgroup2 damaged
`
	if got := cgroupMounts(mountinfo); !slices.Equal(got, []string{"/my groups", "/sys/fs/cgroup/cpu,cpuacct"}) {
		t.Errorf("got %q", got)
	}
}

func TestNamesOfCgroups(t *testing.T) {
	id := strings.Repeat("3f9a", 16)
	for _, c := range []struct {
		name, base string
		want       bool
	}{
		{"nginx", "nginx.service", true}, {"nginx.service", "nginx.service", true}, {"ngin", "nginx.service", false},
		{id[:12], id, true}, {id[:12], "docker-" + id + ".scope", true}, {id, "cri-containerd-" + id + ".scope", true},
		{id[:4], id, false}, {"session", "session-42.scope", false},
	} {
		if got := namesCgroup(c.name, c.base); got != c.want {
			t.Errorf("%s names %s: %t", c.name, c.base, got)
		}
	}
}

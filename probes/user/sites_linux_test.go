package user

import (
	"slices"
	"strings"
	"testing"

	"xtop/engine"
)

func TestSectionsNameSites(t *testing.T) {
	for section, want := range map[string]engine.Site{
		"uprobe/libc.so.6:malloc":           {Kind: engine.Entry, Library: "libc.so.6", Name: "malloc"},
		"uprobe.s//usr/bin/x:ns::f+0x10":    {Kind: engine.Entry, Library: "/usr/bin/x", Name: "ns::f", Offset: 16},
		"uprobe/ns::operator+":              {Kind: engine.Entry, Name: "ns::operator+"},
		"uretprobe//proc/self/exe:f":        {Kind: engine.Return, Name: "f"},
		"uretprobe/readline":                {Kind: engine.Return, Name: "readline"},
		"usdt/python3:python:gc__start":     {Kind: engine.USDT, Library: "python3", Name: "python:gc__start"},
		"tp/syscalls/sys_exit_read":         {Kind: engine.SyscallExit, Name: "read"},
		"tracepoint/raw_syscalls/sys_enter": {Kind: engine.SyscallEnter},
	} {
		if p, ok := sectionSite(section, nil); !ok || p != (placement{site: want}) {
			t.Errorf("%s: %+v, want %+v", section, p.site, want)
		}
	}
	inKernel := func(name string) bool { return name == "vfs_read" }
	for section, want := range map[string]bool{
		"kprobe/vfs_read": true, "fexit/vfs_read": true, "tp/sched/sched_switch": true, "tp_btf/sched_switch": true,
		"kprobe/dummy": false, "kprobe": false, "uprobe": false, "usdt": false, "perf_event": false,
	} {
		if p, ok := sectionSite(section, inKernel); ok != want || ok && !p.inKernel {
			t.Errorf("%s: %+v, %t", section, p, ok)
		}
	}
}

func TestAttachmentsReplaceSections(t *testing.T) {
	programs := []engine.Verdict{{Program: "in", Section: "uprobe/f"}, {Program: "out", Section: "kretprobe/no_such"}, {Program: "spare", Section: "uprobe"}}
	attach := func(texts ...string) (all []Attachment) {
		for _, text := range texts {
			a, err := ParseAttachment(text)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, a)
		}
		return all
	}
	got, idle, err := place(programs, attach("in=a::b", "in=ret:libc:g", "out=g"))
	want := []placement{
		{program: "in", site: engine.Site{Kind: engine.Entry, Name: "a::b"}},
		{program: "in", site: engine.Site{Kind: engine.Return, Library: "libc", Name: "g"}},
		{program: "out", site: engine.Site{Kind: engine.Return, Name: "g"}},
	}
	if err != nil || !slices.Equal(got, want) || !slices.Equal(idle, []string{"spare"}) {
		t.Errorf("%+v, %v, %v", got, idle, err)
	}
	if _, _, err := place(programs, attach("inn=f")); err == nil || !strings.Contains(err.Error(), "It has: in, out, spare") {
		t.Errorf("with a wrong program: %v", err)
	}
	if got, idle, err := place(programs[1:], nil); len(got) > 0 || len(idle) != 2 || err != nil {
		t.Errorf("with no site: %v, %v, %v", got, idle, err)
	}
}

func FuzzSites(f *testing.F) {
	f.Add("uprobe/libc:f+4", "p=ret:libc:f")
	f.Add("usdt/a:b:c", "p=a:b")
	f.Fuzz(func(t *testing.T, section, text string) {
		sectionSite(section, func(string) bool { return true })
		if a, err := ParseAttachment(text); err == nil {
			if p, err := attachedSite(a, section); err == nil && p.program != a.Program {
				t.Errorf("%+v", p)
			}
		}
	})
}

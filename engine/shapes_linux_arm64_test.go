package engine

import (
	"slices"
	"testing"

	"xtop/internal/testenv"
)

func TestMovedInstructionsKeepTheirMeaning(t *testing.T) {
	_, data := testenv.BPFObject(t, "uprobes")
	r := newUprobeRig(t, buildShapes(t), data, false)
	names := []string{
		"relative", "near_address", "literals", "signed_literal", "marked", "signed_return", "authenticated_return", "early_branch",
		"early_test", "loops_to_start", "table", "conditional_tail", "computed_tail", "library_tail", "asks_kernel", "calls_early",
	}
	var hooks []Hook
	want := map[string]string{}
	for cookie, name := range names {
		want[name] = r.Ask(t, name)
		hooks = append(hooks, r.timed(name, cookie)...)
	}
	at := func(name string, offset uint64) Hook {
		h := r.hook("peek", Entry, name, 0)
		h.Site.Offset = offset
		return h
	}
	hooks = slices.Delete(hooks, len(hooks)-1, len(hooks)) // calls_early has another address in its link register as it returns
	hooks = append(hooks, at("calls_early", 4), at("calls_early", 12), at("asks_kernel", 24))
	r.inKernel(r.during(func() {
		for _, name := range names {
			r.Expect(t, name, want[name])
		}
	}, hooks...), false)
	for cookie, name := range names {
		if got := r.totals(cookie); got.Entries != 4 || name != "calls_early" && (got.Returns != 4 || got.IDs != 0) {
			t.Errorf("%s: %+v, want 4 calls", name, got)
		}
	}
	for _, p := range r.during(func() {}, at("atomic", 8), at("scalable", 0), at("asks_kernel", 20)) {
		if p.Err == nil {
			t.Errorf("%s is patched at %#x", p.Name, p.Addr)
		}
	}
}

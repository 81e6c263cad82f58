package verify

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// Parts of programs.
const (
	end     = "; out: r0 = 0; exit;"
	input   = "r6 = u64[r1]; r7 = u64[r1+8];"
	lookup  = "u32[r10-4] = 0; r1 = map hash; r2 = r10; r2 += -4; bpf map_lookup_elem;" // 16 bytes, or null
	reserve = "r1 = map ring; r2 = 16; r3 = 0; bpf ringbuf_reserve; r8 = r0;"
	submit  = "; r1 = r8; r2 = 0; bpf ringbuf_submit;"
	index   = "; r2 = &data; r2 += r6; u8[r2] = 1;" // needs r6 from 0 to 63
	loop    = "; r1 = 64; r2 = func f; r3 = r10; r3 += -8; r4 = 0; bpf loop;"
)

// Each case is a program with %s in it, what makes it safe, what makes it unsafe, and the reason then given.
var pairs = []struct{ name, program, safe, unsafe, reason string }{
	{"result", "%s; exit", "r0 = 0", "r2 = 0", "r0 is not initialised"},
	{"arguments after a helper", "r6 = 1; r2 = 1; bpf ktime_get_ns; r0 = %s; exit", "r6", "r2", "r2 is not initialised"},
	{"context end", "r0 = u32[r1+%s]; exit", "60", "61", "the context has 64 bytes"},
	{"context start", "r0 = u8[r1%s]; exit", "+0", "-1", "out of bounds"},
	{"context write", "%s" + end, "r0 = u8[r1]", "u8[r1] = 0", "read-only"},
	{"moved context", "r1 += %s; bpf get_attach_cookie; exit", "0", "8", "must be the context"},
	{"stack floor", "u8[r10-%s] = 0" + end, "512", "513", "the stack has 512 bytes"},
	{"stack top", "u8[r10%s] = 0" + end, "-1", "+0", "out of bounds"},
	{"stack alignment", "u64[r10-%s] = 0" + end, "16", "12", "misaligned"},
	{"half a slot", "u32[r10-8] = 0; r0 = %s[r10-8]; exit", "u32", "u64", "r10-4 is not initialised"},
	{"initialised on one path", input + "%s; if r6 == 0 goto a; u64[r10-8] = 0; a: r0 = u64[r10-8]; exit", "u64[r10-8] = 1", "u32[r10-8] = 1", "not initialised"},
	{"spilled pointer", "u64[r10-8] = r1; %s; r1 = u64[r10-8]; r0 = u8[r1]; exit", "u8[r10-9] = 0", "u8[r10-1] = 0", "r1 is a number"},
	{"spill under an atomic", "u64[r10-8] = r1; u64[r10-16] = 0; add u64[r10-%s] r1; r1 = u64[r10-8]; r0 = u8[r1]; exit", "16", "8", "r1 is a number"},
	{"spill under a variable store", input + "u64[r10-8] = r1; r6 &= %s; r6 += r10; u8[r6-16] = 0; r1 = u64[r10-8]; r0 = u8[r1]; exit", "7", "8", "r1 is a number"},
	{"variable store initialises nothing", input + "r6 &= %s; r6 += r10; u8[r6-8] = 0; r0 = u8[r10-8]; exit", "0", "1", "not initialised"},
	{"range in the upper half of a slot", input + "u32[r10-8] = r7; if r6 > %s goto out; u32[r10-4] = r6; r6 = u32[r10-4]; r6 += 13" + index + end, "50", "51", "out of bounds"},
	{"truncated pointer", "%s; r0 = u8[r2]; exit", "r2 = r1", "w2 = w1", "r2 is a number"},
	{"sum of pointers", "r2 = 0; r1 += %s; r0 = u8[r1]; exit", "r2", "r10", "r1 is a number"},
	{"pointer through a map", "r2 = &data; u64[r2] = r1; %s; r0 = u8[r1]; exit", "r3 = u64[r2]", "r1 = u64[r2]", "r1 is a number"},
	{"pointer that reaches 0", input + "r1 += %s; if r1 != 0 goto out; r0 = u8[r6]" + end, "8", "r6", "r6 is a number"},

	{"unsigned limit", input + "if r6 > %s goto out" + index + end, "63", "64", "1 bytes at offset 0 to 64, and a value of data has 64 bytes"},
	{"signed limits", input + "if r6 s> 63 goto out; if r6 s< %s goto out" + index + end, "0", "-1", "offset -1 to 63"},
	{"limit on the low half", input + "if w6 > 63 goto out; %s" + index + end, "w6 = w6", "r6 = r6", "out of bounds"},
	{"sign extension", "r6 = %s[r1]; r6 >>= 2" + index + end, "u8", "s8", "out of bounds"},
	{"division by zero", input + "r7 &= 31; r7 += %s; r6 %%= r7" + index + end, "1", "0", "out of bounds"},
	{"limit on a copy", input + "r7 = r6; %s; if r7 > 63 goto out" + index + end, "r8 = 1", "r7 >>= 1", "out of bounds"},
	{"limit on a spill", input + "u64[r10-8] = %s; if r6 > 63 goto out; r6 = u64[r10-8]" + index + end, "r6", "r7", "out of bounds"},
	{"atomic alignment", "r2 = &data; add u64[r2+%s] r1" + end, "8", "4", "misaligned"},
	{"fetched value", "r6 = 0; r0 = 0; r2 = &data; %s u64[r2] r6" + index + end, "cmpxchg", "xchg", "out of bounds"},

	{"null test", lookup + "%s; u8[r0] = 1" + end, "if r0 == 0 goto out", "if w0 == 0 goto out", "test it for null first"},
	{"null test of a copy", lookup + "r6 = r0; %s; if r0 == 0 goto out; u8[r6] = 1" + end, "", lookup, "test it for null first"},
	{"arithmetic before the test", lookup + "%s; if r0 == 0 goto out; u8[r0] = 1" + end, "", "r0 += 8", "arithmetic on"},
	{"value end", lookup + "if r0 == 0 goto out; u64[r0+%s] = 1" + end, "8", "9", "a value of hash has 16 bytes"},
	{"key", "u16[r10-%s] = 0; r1 = map hash; r2 = r10; r2 += -4; bpf map_lookup_elem" + end, "4", "12", "argument 2 of bpf_map_lookup_elem"},
	{"kind of map", "r2 = r1; r1 = map %s; bpf map_lookup_elem" + end, "hash", "ring", "this helper does not take"},
	{"unsupported map", "r2 = r1; r1 = map %s; bpf map_lookup_elem" + end, "hash", "trie", "LPMTrie, which is not supported"},
	{"map as memory", "r1 = %s; r0 = u8[r1]; exit", "&data", "map data", "the map data, not a pointer"},
	{"write to constants", "r1 = &%s; u8[r1] = 0" + end, "data", "rodata", "read-only"},
	{"update of constants", "r2 = r1; r3 = r1; r4 = 0; r1 = map %s; bpf map_update_elem" + end, "data", "rodata", "rodata is read-only"},
	{"branch on a constant", "r1 = &%s; r1 = u8[r1]; if r1 == 0 goto out; bpf 35" + end, "rodata", "data", "bpf_get_current_task is not supported"},

	{"output", "r1 = r10; r1 += -8; r2 = %s; r3 = 0; bpf probe_read_user_str; r0 = u64[r10-8]; exit", "8", "7", "r10-1 is not initialised"},
	{"output size", input + "%s; r1 = &data; r2 = r6; r3 = 0; bpf probe_read_user_str; exit", "if r6 > 64 goto out2; goto go; out2: r6 = 0; go:", "", "its size in r2 is unbounded"},
	{"output over a spill", "u64[r10-8] = r1; r1 = r10; r1 += -16; r2 = %s; r3 = 0; bpf probe_read_user_str; r1 = u64[r10-8]; r0 = u8[r1]; exit", "8", "9", "r1 is a number"},
	{"length of a string", "r1 = &data; r2 = %s; r3 = 0; bpf probe_read_user_str; r6 = r0; if r6 s< 0 goto out" + index + end, "63", "64", "out of bounds"},

	{"leaked record", reserve + "if r0 == 0 goto out; %s" + end, submit, "", "reserved at instruction 4 is neither"},
	{"untested record", reserve + "%s" + submit + end, "if r0 == 0 goto out", "", "tested for null"},
	{"record end", reserve + "if r0 == 0 goto out; u8[r0+%s] = 0" + submit + end, "15", "16", "the record has 16 bytes"},
	{"moved record", reserve + "if r0 == 0 goto out; r8 += %s" + submit + end, "0", "8", "the start of a reserved record"},
	{"use after submit", reserve + "if r0 == 0 goto out; u64[r10-8] = r8" + submit + "r1 = u64[r10-8]; %s" + end, "", "u8[r1] = 0", "r1 is a number"},
	{"second submit", reserve + "if r0 == 0 goto out" + submit + "%s" + end, "", submit, "r1 is a number"},
	{"record size", input + "r6 &= %s; r1 = map ring; r2 = r6; r3 = 0; bpf ringbuf_reserve; r8 = r0; if r0 == 0 goto out" + submit + end, "0", "8", "must be a constant"},
	{"tail call with a record", "r9 = r1;" + reserve + "if r0 == 0 goto out; %s; r1 = r9; r2 = map programs; r3 = 0; bpf tail_call" + end, submit, "", "(call 12): the record reserved"},

	{"saved registers", "r6 = 0; call f" + end + "f: r0 = %s; exit", "r1", "r6", "r6 is not initialised"},
	{"no result", "call f; %s; exit; f: exit", "r0 = 0", "", "r0 is not initialised"},
	{"caller's stack", "r1 = r10; call f; r0 = u64[r10-8]; exit; f: u64[%s-8] = 0; exit", "r1", "r10", "not initialised"},
	{"returned stack", "r1 = r10; call f; u8[r0-1] = 0" + end + "f: r0 = %s; exit", "r1", "r10", "r0 is a number"},
	{"escaped stack", "r1 = r10; call f; r0 = u64[r10-8]; u8[r0-1] = 0" + end + "f: u64[r1-8] = %s; exit", "r1", "r10", "r0 is a number"},
	{"each call by itself", "r1 = 0; call f; r1 = %s; call f" + end + "f: r6 = r1" + index + "exit", "63", "64", "out of bounds"},
	{"global function for any number", "r1 = 0; r2 = 0; call global" + end + "global: r6 = r1; %s" + index + "exit", "r6 &= 63", "", "out of bounds"},
	{"global function's null", "r2 = &data; call global" + end + "global: %s; u8[r2] = 0; a: exit", "if r2 == 0 goto a", "", "null first"},
	{"global function's memory", "r2 = &data; call global" + end + "global: if r2 == 0 goto a; u8[r2+%s] = 0; a: exit", "15", "16", "the argument has 16 bytes"},
	{"global function given too little", "r2 = &data; r2 += %s; call global" + end + "global: if r2 == 0 goto a; u8[r2+15] = 0; a: exit", "48", "56", "a value of data has 64 bytes"},
	{"global function's effect", "u64[r10-8] = 0; u64[r10-16] = 0; u64[r10-24] = 0; r2 = r10; r2 += -16; call global; r6 = u64[r10-%s]" + index + end + "global: exit", "24", "8", "out of bounds"},
	{"global function's result", "r2 = 0; call global; exit; global: r0 = 0; if r1 == 0 goto a; %s; a: exit; f: exit", "call f; r0 = 1", "call f", "r0 is not initialised"},
	{"global function's record", "r2 = 0; call global" + end + "global: " + reserve + "if r0 == 0 goto a; %s; a: exit", submit, "", "neither submitted"},
	{"global recursion", "r2 = 0; call global" + end + "global: %s; exit", "", "call global", "recursive"},
	{"tail call from a function", "r2 = map programs; r3 = 0; %s" + end, "bpf tail_call", "call f" + end + "f: bpf tail_call; exit", "first function"},
	{"recursion", "call f" + end + "f: %s; exit", "", "call f", "recursive"},
	{"depth", "call a" + end + "a: call b; exit; b: call c; exit; c: call d; exit; d: call e; exit; e: call f; exit; f: call g; exit; g: %s; exit", "", "call h; exit; h:", "more than 8 deep"},

	{"counted loop", "r6 = 0; a:" + index + "r6 += 1; if r6 < %s goto a" + end, "64", "65", "offset 64"},
	{"endless loop", "r6 = 0; a: r6 += %s; if r6 < 9 goto a" + end, "1", "0", "may never end"},
	{"waiting loop", "a: r0 = u64[r1]; if r0 == 0 goto %s" + end, "out", "a", "may never end"},
	{"loop to any number", input + "r7 &= %s; r6 = 0; a: r6 += 1; if r6 < r7 goto a" + end, "1023", "-1", "too complex"},
	{"callback index", "r1 = %s; r2 = func f; r3 = 0; r4 = 0; bpf loop" + end + "f: r6 = r1" + index + "r0 = 0; exit", "64", "65", "out of bounds"},
	{"callback counter", "u64[r10-8] = 0" + loop + end + "f: r6 = u64[r2]; r6 += 1; %s; u64[r2] = r6" + index + "r0 = 0; exit", "r6 &= 63", "", "out of bounds"},
	{"callback's effect", "u64[r10-8] = 0" + loop + "r6 = u64[r10-8]" + index + end + "f: u64[r2] = %s; r0 = 0; exit", "63", "64", "out of bounds"},
	{"callback that may not run", "%s" + loop + "r0 = u64[r10-8]; exit; f: u64[r2] = 0; r0 = 0; exit", "u64[r10-8] = 0", "", "not initialised"},
	{"callback and a copy", input + "u64[r10-8] = r6" + loop + "%s" + index + end + "f: u64[r2] = 0; r0 = 0; exit", "if r6 > 63 goto out", "r7 = u64[r10-8]; if r7 > 63 goto out", "out of bounds"},
	{"callback and a record", reserve + "if r0 == 0 goto out; u64[r10-8] = r0" + loop + submit + end + "f: r8 = u64[r2]; %s; r0 = 0; exit", "u8[r8] = 0", submit, "its caller's record"},

	// The path that is followed first is safe, and must not excuse the second.
	{"pruning by range", input + "r6 = %s; if r7 == 0 goto a; r6 = 1; a:" + index + end, "2", "64", "out of bounds"},
	{"pruning by a decided branch", input + "r8 = %s; if r7 == 0 goto a; r8 = 1; a: r8 += 1; if r8 < 9 goto out" + index + end, "2", "9", "out of bounds"},
	{"pruning by a limit", input + "r8 = %s; if r7 == 0 goto a; r8 = 9; a: if r6 > r8 goto out" + index + end, "63", "64", "out of bounds"},
	{"pruning by copies", input + "r8 = %s; if r7 == 0 goto a; r8 = r6; a: if r8 > 63 goto out" + index + end, "r6", "u64[r1+16]", "out of bounds"},
	{"pruning by null tests", input + lookup + "r8 = r0;" + lookup + "r9 = %s; if r7 == 0 goto a; r9 = r0; a: if r0 == 0 goto out; u8[r9] = 0" + end, "r0", "r8", "null first"},
	{"pruning by a spill", input + "u64[r10-8] = %s; if r7 == 0 goto a; u64[r10-8] = 1; a: r6 = u8[r10-8]" + index + end, "2", "64", "out of bounds"},
	{"pruning twice", input + "r6 = %s; if r7 & 1 goto b; r6 = 1; if r7 & 2 goto b; goto a; b: r8 = 0; a:" + index + end, "1", "64", "out of bounds"},
	{"pruning by a size", input + "r2 = %s; if r7 == 0 goto a; r2 = 1; a: r1 = &data; r3 = 0; bpf probe_read_user_str; exit", "64", "65", "out of bounds"},
	{"pruning by a count", input + "r1 = %s; if r7 == 0 goto a; r1 = 1; a: r2 = func f; r3 = 0; r4 = 0; bpf loop" + end + "f: r6 = r1" + index + "r0 = 0; exit", "64", "65", "out of bounds"},
	{"pruning in a callback", "u64[r10-8] = 0" + loop + "r6 = u64[r10-8]" + index + end + "f: r0 = %s; if r1 == 0 goto a; r0 = 0; a: u64[r2] = r0; exit", "63", "64", "out of bounds"},
	{"pruning before a callback", input + "u64[r10-8] = %s; if r7 == 0 goto a; u64[r10-8] = 0; a:" + loop + "r1 = u64[r10-8]; if r1 == 0 goto out; u8[r1] = 0" + end + "f: r1 = &data; u64[r2] = r1; r0 = 0; exit", "0", "5", "r1 is a number"},
}

func TestSafeAndUnsafePairs(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range pairs {
		t.Run(c.name, func(t *testing.T) {
			safe := assemble(fmt.Sprintf(c.program, c.safe))
			facts, err := Program(safe, testProfile)
			if err != nil {
				t.Fatalf("the safe program is refused: %v", err)
			}
			for range 20 {
				if violation := runChecked(safe, facts, random); violation != nil {
					t.Fatalf("the safe program is not: %v", violation)
				}
			}
			_, err = within(20_000, assemble(fmt.Sprintf(c.program, c.unsafe)), testProfile)
			if _, ok := errors.AsType[*Refusal](err); !ok || !strings.Contains(err.Error(), c.reason) {
				t.Errorf("the unsafe program gives %v, want a refusal with %q", err, c.reason)
			}
		})
	}
}

func TestPathsThatDifferInVainAreMerged(t *testing.T) {
	text := "r6 = 0;"
	for i := range 100 {
		text += fmt.Sprintf("bpf ktime_get_ns; r6 *= 3; if r0 == 0 goto l%d; r6 += 1; l%[1]d: u64[r10-8] = r6;", i)
	}
	facts, err := Program(assemble(text+"r0 = r6; exit"), testProfile)
	if err != nil || facts.Steps > 1000 {
		t.Fatalf("2^100 paths give %+v, %v; want at most 1000 steps", facts, err)
	}
}

func TestFacts(t *testing.T) {
	p := assemble(`r6 = r1; u8[r10-17] = 0; r1 = map hash; r2 = r6; bpf map_lookup_elem;
		r1 = map hash; r2 = r6; call f; r1 = map small; r2 = r6; call f; if r6 != 0 goto out; bpf 35` + end +
		"f: u64[r10-64] = 0; bpf map_lookup_elem; exit")
	facts, err := Program(p, testProfile)
	if err != nil {
		t.Fatal(err)
	}
	const firstLookup, dead, f = 5, 15, 18
	if facts.StackDepth[0] != 24 || facts.StackDepth[f] != 64 {
		t.Errorf("stack depths %v, want 24 and 64", facts.StackDepth)
	}
	if varying, ok := facts.MapAt[f+1]; facts.MapAt[firstLookup] != testMaps[0] || !ok || varying != nil {
		t.Errorf("maps %v, want hash at %d and nil at %d", facts.MapAt, firstLookup, f+1)
	}
	if slices.Index(facts.Reached, false) != dead || slices.Contains(facts.Reached[dead+1:], false) {
		t.Errorf("reached %v, want all but %d", facts.Reached, dead)
	}
}

func TestProfileMayRequireAlignment(t *testing.T) {
	p, strict := assemble("r0 = u32[r1+2]; exit"), *testProfile
	strict.Aligned = true
	if _, err := Program(p, testProfile); err != nil {
		t.Error(err)
	}
	if _, err := Program(p, &strict); err == nil {
		t.Error("a misaligned load is accepted")
	}
}

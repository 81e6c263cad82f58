package insn

import (
	"encoding/hex"
	"strings"
	"testing"
)

const exit = " 9500000000000000"

func unhex(tb testing.TB, text string) []byte {
	tb.Helper()
	code, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		tb.Fatal(err)
	}
	return code
}

var listings = map[string]string{
	"07010000ffffffff":                         "r1 += -1",
	"3c21010000000000":                         "w1 s/= w2",
	"9701010003000000":                         "r1 s%= 3",
	"8403000000000000":                         "w3 = -w3",
	"bf21100000000000":                         "r1 = (s16)r2",
	"dc01000020000000":                         "r1 = bswap32 r1",
	"d401000010000000":                         "r1 = le16 r1",
	"1801000000000080 0000000001000000":        "r1 = 0x180000000 ll",
	"1821000003000000 0000000008000000":        "r1 = map[3][0]+8",
	"1841000002000000 0000000000000000" + exit: "r1 = function pc+2",
	"61a1fcff00000000":                         "r1 = *(u32 *)(r10 -4)",
	"9121010000000000":                         "r1 = *(s8 *)(r2 +1)",
	"6a0afeff07000000":                         "*(u16 *)(r10 -2) = 7",
	"db21000000000000":                         "atomic_add((u64 *)(r1 +0), r2)",
	"c3210000a1000000":                         "w2 = atomic_fetch_xor((u32 *)(r1 +0), w2)",
	"db210000e1000000":                         "r2 = atomic_xchg((u64 *)(r1 +0), r2)",
	"db210000f1000000":                         "r0 = atomic_cmpxchg((u64 *)(r1 +0), r0, r2)",
	"de21ffff00000000":                         "if w1 s<= w2 goto -1",
	"06000000ffffffff":                         "goto -1",
	"8500000005000000":                         "call 5",
	"8d02000000000000":                         "callx r2",
	"8510000001000000" + exit:                  "call pc+1",
}

func TestListing(t *testing.T) {
	for code, want := range listings {
		p, err := Decode(unhex(t, code+exit))
		if err != nil || !strings.HasPrefix(p.String(), "0: "+want+"\n") {
			t.Errorf("%s: got %q, %v; want %q", code, p, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for code, want := range map[string]string{
		"":                        "empty",
		"950000":                  "has 3 bytes",
		"ff00000000000000" + exit: "instruction 0: ff 00 00 00 00 00 00 00: not an instruction",
		"2000000000000000" + exit: "not an instruction", // a legacy packet load
		"0f21000001000000" + exit: "not an instruction", // both kinds of operand
		"bc21200000000000" + exit: "not an instruction", // 32 bits sign-extended to 32
		"db210000e0000000" + exit: "not an instruction", // an exchange that fetches nothing
		"b70b000000000000" + exit: "no register r11",
		"b70a000000000000" + exit: "r10 is read-only",
		"dba1000001000000" + exit: "r10 is read-only",
		"0500010000000000" + exit: "goto +1: target 2 is outside",
		"0500feff00000000" + exit: "target -1 is outside",
		"1800000000000000" + exit: "second half",
		"1800000000000000":        "second half",
		"b700000000000000":        "must end with exit",
		"8510000000000000" + exit: "must end with exit",
		"0500010000000000 1800000000000000 0000000000000000" + exit: "inside a 64-bit constant",
		"8510000001000000 0500000000000000" + exit:                  "another function",
	} {
		if _, err := Decode(unhex(t, code)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", code, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for code := range listings {
		f.Add(unhex(f, code+exit))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		p, err := Decode(code)
		if err != nil {
			return
		}
		if len(p)*SlotSize != len(code) || strings.Contains(p.String(), "%!") {
			t.Errorf("%x decodes as\n%v", code, p)
		}
	})
}

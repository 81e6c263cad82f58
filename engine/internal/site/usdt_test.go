package site

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestSpecHasLibbpfsLayout(t *testing.T) {
	for arg, want := range map[string]string{
		"-4@$-42":            "d6ffffffffffffff 00000000 0000 01 20",
		"8@%rdi":             "0000000000000000 01000000 7000 00 00",
		"1@%r9b":             "0000000000000000 01000000 4000 00 38",
		"-2@-20(%rbp)":       "ecffffffffffffff 02000000 2000 01 30",
		"8@(%rsp)":           "0000000000000000 02000000 9800 00 00",
		"4@8(%rax,%rdx,4)":   "0800000000000000 03602000 5000 00 20",
		"8@counter(%rip)":    "",
		"8f@%xmm0":           "",
		"1@%ah":              "",
		"3@%rax":             "",
		"8@%fs:0x10":         "",
		"8@16(%rax,%nope,8)": "",
	} {
		spec, err := Marker{Args: "8@$0 " + arg}.Spec(specSize, 7)
		if want == "" {
			if err == nil || !strings.Contains(err.Error(), "argument 2") {
				t.Errorf("%s: error %v, want one that names the argument", arg, err)
			}
		} else if err != nil || hex.EncodeToString(spec[argSize:2*argSize]) != strings.ReplaceAll(want, " ", "") || spec[192] != 7 || spec[200] != 2 {
			t.Errorf("%s: %x, %v; want %s", arg, spec, err, want)
		}
	}
}

func TestArgumentsOfARM64(t *testing.T) {
	const sp, rsp = 31, 19 // the words of pt_regs, in which x1 and r14 are the same
	for arg, same := range map[string]string{"-4@x1": "-4@%r14", "8@[x1]": "8@(%r14)", "2@[sp, -16]": "2@-16(%rsp)", "-4@42": "-4@$42", "8@xzr": "8@$0"} {
		got, err := Marker{Args: arg, arm64: true}.Spec(specSize, 0)
		want, _ := Marker{Args: same}.Spec(specSize, 0)
		if want[12] == 8*rsp {
			want[12] = 8 * sp
		}
		if err != nil || string(got) != string(want) {
			t.Errorf("%s: %x, %v; want %x", arg, got, err, want)
		}
	}
	for _, arg := range []string{"8@[x0, x1]", "8@d0", "8@x31", "8@%rax"} {
		if _, err := (Marker{Args: arg, arm64: true}).Spec(specSize, 0); err == nil {
			t.Errorf("%s is taken", arg)
		}
	}
}

const note = "\x08\x00\x00\x00\x22\x00\x00\x00\x03\x00\x00\x00stapsdt\x00" +
	"\x00\x10\x00\x00\x00\x00\x00\x00" + "\x00\x20\x00\x00\x00\x00\x00\x00" + "\x00\x30\x00\x00\x00\x00\x00\x00" + "p\x00n\x001@%al\x00"

func TestMarkersMoveWithTheirBase(t *testing.T) {
	want := Marker{Point{Kind: Instruction, Addr: 0x1100}, "p", "n", 0x3100, "1@%al", false}
	if markers, err := parseMarkers([]byte(note), 0x2100); err != nil || len(markers) != 1 || markers[0] != want {
		t.Errorf("got %v, %v; want %v", markers, err, want)
	}
}

func FuzzMarkers(f *testing.F) {
	f.Add([]byte(note))
	f.Fuzz(func(t *testing.T, notes []byte) {
		markers, _ := parseMarkers(notes, 0)
		for _, m := range markers {
			if spec, err := m.Spec(specSize, 0); err == nil && len(spec) != specSize {
				t.Errorf("%q gives %d bytes", m.Args, len(spec))
			}
		}
	})
}

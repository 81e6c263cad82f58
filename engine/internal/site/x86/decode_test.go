package x86

import (
	"bytes"
	"testing"

	"golang.org/x/arch/x86/x86asm"
)

func TestRefusesWhatItCannotMeasure(t *testing.T) {
	for name, code := range map[string]string{
		"empty": "", "cut short": "\xe9\x00\x00", "APX prefix": "\xd5\x10\x89\xc0", "APX in EVEX": "\x62\xf4\x7c\x18\x81\xc0\x01\x00\x00\x00",
		"16-bit jump": "\x66\xe9\x00\x00\x00\x00", "too long": string(bytes.Repeat([]byte{0x66}, 15)) + "\x90", "32-bit only": "\x06",
	} {
		if in, ok := Decode([]byte(code)); ok {
			t.Errorf("%s: decoded as %+v", name, in)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"\x48\x81\x3d\x01\x02\x03\x04\x05\x06\x07\x08", "\x0f\x84\x01\x00\x00\x00", "\xc4\xe2\x7d\x18\x05\x00\x00\x00\x00", "\xe3\x05"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		in, ok := Decode(code)
		if !ok {
			return
		}
		if again, _ := Decode(code[:in.Len]); again != in {
			t.Fatalf("%x depends on the bytes after it", code[:in.Len])
		}
		// x86asm knows the general instructions, but not a REX prefix that is ignored.
		general := in.Op < map0F && !bytes.ContainsAny(code[:in.Len], "@ABCDEFGHIJKLMNO") || in.rex != 0 && code[0] == in.rex && in.Op < map0F
		if peer, err := x86asm.Decode(code[:in.Len], 64); general && err == nil && peer.Op != 0 && peer.Len != int(in.Len) {
			t.Fatalf("%x has length %d, and x86asm says %d", code, in.Len, peer.Len)
		}
		if in.Base == IP && !in.Direct() {
			w := Writer{Addr: 1 << 10}
			w.Move(&in, code, uint64(in.Len))
			if moved, _ := Decode(w.Code); !w.TooFar && int64(moved.Disp)+1<<10 != int64(in.Disp) {
				t.Fatalf("%x names another address when moved: %x", code, w.Code)
			}
		}
	})
}

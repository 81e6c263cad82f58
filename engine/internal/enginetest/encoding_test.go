package enginetest

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/arch/arm64/arm64asm"
	"golang.org/x/arch/x86/x86asm"

	"xtop/engine/internal/amd64"
	"xtop/engine/internal/arm64"
	"xtop/engine/internal/emit"
	"xtop/engine/internal/insn"
)

// An architecture is an emitter with a disassembler that shares no code with it.
type architecture struct {
	compile     func(insn.Program, emit.Options) (*emit.Code, error)
	disassemble func(code []byte) (text string, length int, err error)
	forbidden   *regexp.Regexp // vector and reserved registers
}

var (
	x86 = architecture{amd64.Compile, func(code []byte) (string, int, error) {
		in, err := x86asm.Decode(code, 64)
		return x86asm.IntelSyntax(in, 0, nil), in.Len, err
	}, regexp.MustCompile(`mm\d|\bst\d|\b[a-d]h\b`)}
	arm = architecture{arm64.Compile, func(code []byte) (string, int, error) {
		in, err := arm64asm.Decode(code)
		return strings.TrimSpace(arm64asm.GNUSyntax(in)), 4, err
	}, regexp.MustCompile(`[ ,][vqdshb]\d|\b[wx](18|28|29)\b`)}
)

func (a architecture) listing(t *testing.T, code []byte, o emit.Options) (lines []string) {
	t.Helper()
	p, err := insn.Decode(code)
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := a.compile(p, o)
	if err != nil {
		t.Fatal(err)
	}
	for text := compiled.Text; len(bytes.TrimLeft(text, "\x00")) > 0; {
		line, length, err := a.disassemble(text)
		if err != nil {
			t.Fatalf("%v at %.16x, after %q", err, text, lines)
		}
		lines, text = append(lines, line), text[length:]
	}
	return lines
}

// function returns the code of a function whose body is followed by an exit, without the entry and the last return.
func (a architecture) function(t *testing.T, body []byte) string {
	t.Helper()
	lines := a.listing(t, slices.Concat(body, Slot(exit, 0, 0, 0, 0)), emit.Options{})
	return strings.TrimSuffix(strings.Join(lines[slices.Index(lines, "ret")+1:], "; "), "; ret")
}

func TestEncodings(t *testing.T) {
	for _, c := range []struct{ code, x86, arm string }{
		{"0f21000000000000", "add rdi, rsi", "add x0, x0, x1"},
		{"0403000000100000", "add r10d, 0x1000", "add w2, w2, #0x1, lsl #12"},
		{"1701000001100000", "sub rdi, 0x1001", "mov w9, #0x1001; sub x0, x0, x9"},
		{"2404000003000000", "imul r11d, r11d, 0x3", "mov w9, #0x3; mul w3, w3, w9"},
		{"57010000f0ffffff", "and rdi, -0x10", "and x0, x0, #0xfffffffffffffff0"},
		{"a401000034120000", "xor edi, 0x1234", "mov w9, #0x1234; eor w0, w0, w9"},
		{"6705000003000000", "shl r8, 0x3", "lsl x4, x4, #3"},
		{"cc21000000000000", "mov ecx, esi; sar edi, cl", "asr w0, w0, w1"},
		{"8701000000000000", "neg rdi", "neg x0, x0"},
		{"b700000000000000", "xor eax, eax", "mov w7, #0x0"},
		{"b7000000ffffffff", "mov rax, -0x1", "mov x7, #0xffffffffffffffff"},
		{"bc11000000000000", "mov edi, edi", "mov w0, w0"},
		{"bc12080000000000", "movsx esi, dil", "sxtb w1, w0"},
		{"bf12200000000000", "movsxd rsi, edi", "sxtw x1, w0"},
		{"d701000010000000", "bswap edi; shr edi, 0x10", "rev16 w0, w0; and w0, w0, #0xffff"},
		{"dc03000040000000", "bswap r10", "rev x2, x2"},
		{"d401000010000000", "movzx edi, di", "and w0, w0, #0xffff"},
		{"3400000007000000", "mov ecx, 0x7; xor edx, edx; div ecx", "mov w9, #0x7; udiv w7, w7, w9"},
		{"9f21010000000000",
			"mov rcx, rsi; cmp rcx, 0x0; jz .+0x15; cmp rcx, -0x1; jz .+0x11; xchg rdi, rax; cqo; idiv rcx; mov rax, rdi; mov rdi, rdx; ret; jmp .-0x3; xor edi, edi; jmp .-0x7",
			"sdiv x9, x0, x1; msub x0, x9, x1, x0"},
		{"18010000887766550000000044332211",
			"mov rdi, 0x1122334455667788",
			"mov x0, #0x7788; movk x0, #0x5566, lsl #16; movk x0, #0x3344, lsl #32; movk x0, #0x1122, lsl #48"},
		{"18110000030000000000000000000000", "mov rdi, qword ptr [rip+0x4]", "ldr x0, .+0x8"},
		{"7110010000000000", "movzx eax, byte ptr [rdi+0x1]", "ldrb w7, [x0,#1]"},
		{"7910008000000000", "mov rax, qword ptr [rdi-0x8000]", "mov x9, #0xffffffffffff8000; ldr x7, [x0,x9]"},
		{"8910feff00000000", "movsx rax, word ptr [rdi-0x2]", "ldursh x7, [x0,#-2]"},
		{"7312000000000000", "mov byte ptr [rsi], dil", "strb w0, [x1]"},
		{"6a03080000000000", "mov word ptr [r10+0x8], 0x0", "strh wzr, [x2,#8]"},
		{"7b1a00fe00000000",
			"sub rbp, 0x200; mov qword ptr [rbp-0x200], rdi; add rbp, 0x200",
			"sub x23, x23, #0x200; sub x24, x24, #0x200; str x0, [x24]; add x23, x23, #0x200; add x24, x24, #0x200"},
		{"b707000001000000", "push r13; mov r13d, 0x1; pop r13", "stp x20, xzr, [sp,#-16]!; mov w20, #0x1; ldp x20, xzr, [sp],#16"},
		{"db21000000000000",
			"lock add qword ptr [rdi], rsi",
			"ldxr x11, [x0]; add x9, x11, x1; stxr w12, x9, [x0]; cbnz w12, .+0xfffffffffffffff4"},
		{"c321080051000000",
			"mov rcx, rax; mov eax, dword ptr [rdi+0x8]; mov rdx, rax; and edx, esi; lock cmpxchg dword ptr [rdi+0x8], edx; jnz .-0xc; mov rsi, rax; mov rax, rcx",
			"add x10, x0, #0x8; ldxr w11, [x10]; and w9, w11, w1; stlxr w12, w9, [x10]; cbnz w12, .+0xfffffffffffffff4; dmb ish; mov x1, x11"},
		{"db210000e1000000",
			"xchg qword ptr [rdi], rsi",
			"ldxr x11, [x0]; stlxr w12, x1, [x0]; cbnz w12, .+0xfffffffffffffff8; dmb ish; mov x1, x11"},
		{"c3210000f1000000",
			"lock cmpxchg dword ptr [rdi], esi; mov eax, eax",
			"ldxr w11, [x0]; cmp w11, w7; b.ne .+0xc; stlxr w12, w1, [x0]; cbnz w12, .+0xfffffffffffffff0; dmb ish; mov x7, x11"},
		{"1501000000000000", "test rdi, rdi; jz .+0x0", "cbz x0, .+0x4"},
		{"c601ffff05000000", "cmp edi, 0x5; jl .-0x5", "cmp w0, #0x5; b.lt .+0xfffffffffffffffc"},
		{"4501000008000000", "test rdi, 0x8; jnz .+0x0", "tst x0, #0x8; b.ne .+0x4"},
		{"8500000009000000",
			"push rcx; mov rdx, r10; mov rcx, r11; call qword ptr [rip+0x6]; pop rcx",
			"stp x30, xzr, [sp,#-16]!; ldr x10, .+0x14; blr x10; mov x7, x0; ldp x30, xzr, [sp],#16"},
	} {
		code, err := hex.DecodeString(c.code)
		if err != nil {
			t.Fatal(err)
		}
		if x, a := x86.function(t, code), arm.function(t, code); x != c.x86 || a != c.arm {
			t.Errorf("got\n{%q, %q, %q}, want\n%q", c.code, x, a, c)
		}
	}
}

func TestAllCodeDisassembles(t *testing.T) {
	for seed := range uint64(60) {
		code, _ := Random(seed, false)
		for _, a := range []architecture{x86, arm} {
			for _, line := range a.listing(t, code, emit.Options{Guarded: seed%2 == 0}) {
				if a.forbidden.MatchString(line) {
					t.Errorf("seed %d: %s", seed, line)
				}
			}
		}
	}
}

func TestJumpsAreShortWhereTheyReach(t *testing.T) {
	// The last instruction has 3 bytes or 4, which makes the distance 127 or 128.
	for last, want := range map[int]int{alu64 | mov | bySrc: 2, alu64 | add: 6} {
		body := slices.Concat(bytes.Repeat(Slot(alu64|add, 1, 0, 0, 1), 31), Slot(last, 1, 0, 0, 0))
		p, err := insn.Decode(slices.Concat(Slot(jmp|jne, 1, 0, 32, 0), body, Slot(exit, 0, 0, 0, 0)))
		if err != nil {
			t.Fatal(err)
		}
		code, err := amd64.Compile(p, emit.Options{})
		if err != nil {
			t.Fatal(err)
		}
		_, after, _ := bytes.Cut(code.Text, []byte{0x48, 0x85, 0xff}) // test rdi, rdi
		if text, length, _ := x86.disassemble(after); length != want {
			t.Errorf("%s takes %d bytes, want %d", text, length, want)
		}
	}
}

func TestEveryBitmaskTakesOneInstruction(t *testing.T) {
	for period := 2; period <= 64; period *= 2 {
		for ones := 1; ones < period; ones++ {
			pattern := uint64(1<<ones-1) * (^uint64(0) / (^uint64(0) >> (64 - period)))
			for rotation := range period {
				value := bits.RotateLeft64(pattern, rotation)
				got := arm.function(t, slices.Concat(Slot(lddw, 1, 0, 0, int(value)), Slot(0, 0, 0, 0, int(value>>32))))
				if !strings.HasSuffix(got, fmt.Sprintf("#%#x", value)) || strings.Contains(got, ";") {
					t.Fatalf("%#x is loaded by %s", value, got)
				}
			}
		}
	}
}

package verify

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"xtop/engine/internal/object"
	"xtop/internal/testenv/property"
)

// A breeder grows a program by random edits, and keeps those that verify. Random programs are nearly all refused;
// these stay at the edge of what is accepted, where a mistake of the verifier's shows.
type breeder struct {
	choices   []byte
	global    bool        // the function is
	functions [3][]string // the entry, a function and a callback
}

func (b *breeder) choose(n int) int {
	if len(b.choices) == 0 {
		return 0
	}
	choice := int(b.choices[0])
	b.choices = b.choices[1:]
	return choice % n
}

// In a template, a capital stands for one of its words, the same one each time. ~ is a label in the same function.
var (
	placeholders = map[rune][]string{
		'A': {"6", "7", "0"}, 'B': {"6", "7", "0"}, 'P': {"8", "9"}, 'Q': {"8", "9", "10"}, 'W': {"r", "r", "w"},
		'N': strings.Fields("0 0 1 2 3 4 7 8 15 16 31 32 56 63 64 -1 -8 255 2147483647 -2147483648"),
		'K': strings.Fields("0 0 1 4 7 8 8 12 15 16 56 63"), 'S': {"8", "16", "32", "64", "64"}, 'T': {"8", "16", "32"},
		'F': strings.Fields("-8 -8 -16 -16 -24 -32 -4 -12 -9"), 'L': {"-8", "-16", "-24"}, 'M': {"hash", "hash", "small", "percpu", "data", "rodata"},
		'O': strings.Fields("= += += -= *= /= %= s/= s%= &= &= |= ^= <<= >>= s>>="),
		'C': strings.Fields("== != > > >= < <= s> s>= s< s<= &"), 'U': {"neg", "swap", "truncate"}, 'X': {"add", "xchg", "cmpxchg"},
	}
	templates = []string{
		"WA O N", "WA O WB", "WA = K", "WA = WB", "WA &= K", "U WA", "rA = sT rB", "bpf ktime_get_ns; rA = r0",
		"if WA C N goto ~", "if WA C K goto ~", "if WA C WB goto ~", "if rP == 0 goto ~", "if rP != rA goto ~", "goto ~",
		"r1 = &data; r1 = u64[r1+8]; if r1 & 1 goto ~", "r1 = &data; r1 = u64[r1+16]; if r1 & 1 goto ~",
		"rA = uS[rP+K]", "rA = sT[rP+K]", "uS[rP+K] = rA", "X u64[rP+K] rA", "rP += rA", "rP -= rA", "rP += N", "rP = rQ", "rP = rA",
		"r1 = &data; r1 += rA; u8[r1+K] = 1", "r1 = &data; r1 += rA; u8[r1+K] = 1", "r1 = rP; r1 += rA; u8[r1] = 1",
		"rP = &data", "r1 = &rodata; rA = u8[r1+K]", "rP = r10; rP += F",
		"uS[r10F] = rA", "uS[r10F] = K", "rA = uS[r10F]", "u64[r10L] = rQ", "rP = u64[r10L]", "u64[r10L] = rA", "rA = u64[r10L]",
		"u64[rP] = rQ", "rP = u64[rQ]", "rA = u64[rP]", "rA = u64[rP]; rA += 1; u64[rP] = rA",
		"r1 = map M; r2 = r10; r2 += F; bpf map_lookup_elem; rP = r0", "r1 = map M; r2 = rP; bpf map_lookup_elem; r8 = r0; r9 = r0",
		"r1 = map ring; r2 = 16; r3 = 0; bpf ringbuf_reserve; rP = r0; if r0 == 0 goto ~; r1 = r0; r2 = 0; bpf ringbuf_submit; r0 = 0",
		"r1 = rP; r2 = 0; bpf ringbuf_submit; r0 = 0", "r1 = rP; r2 = rA; r3 = 0; bpf probe_read_user_str",
		"r1 = r10; r1 += F; r2 = K; r3 = 0; bpf probe_read_user_str", "r1 = map ring; r2 = rP; r3 = rA; r4 = 0; bpf ringbuf_output",
		"r1 = map M; r2 = r10; r2 += L; r3 = rP; r4 = 0; bpf map_update_elem", "r1 = map M; r2 = rP; r3 = &data; r4 = rA; bpf map_update_elem",
		"r1 = map M; r2 = rP; bpf map_delete_elem", "rA = map M", "r1 = rA; r2 = rP; bpf map_lookup_elem; rP = r0",
		"r1 = rP; r2 = K; r3 = rA; bpf probe_read_kernel", "r1 = rP; r2 = rA; bpf get_current_comm",
		"r1 = rP; r2 = K; r3 = rA; bpf trace_printk", "r1 = &data; r2 = 64; r3 = rP; r4 = rA; bpf trace_vprintk",
		"r1 = u64[r10-40]; r2 = map programs; r3 = rA; bpf tail_call",
		"r1 = rA; r2 = rP; call f1", "r1 = rA; r2 = r10; r2 += L; call f1; rP = r0",
		"r1 = K; r2 = func f2; r3 = r10; r3 += L; r4 = 0; bpf loop", "r1 = rA; r2 = func f2; r3 = rP; r4 = 0; bpf loop",
	}
)

const labelsEach = 4

func (b *breeder) statement(function int) string {
	var text strings.Builder
	chosen := map[rune]string{}
	for _, r := range templates[b.choose(len(templates))] {
		switch words := placeholders[r]; {
		case r == '~':
			fmt.Fprintf(&text, "l%d_%d", function, b.choose(labelsEach))
		case words == nil:
			text.WriteRune(r)
		case chosen[r] == "":
			chosen[r] = words[b.choose(len(words))]
			fallthrough
		default:
			text.WriteString(chosen[r])
		}
	}
	return text.String()
}

func (b *breeder) text() string {
	text := "u64[r10-40] = r1; r6 = u64[r1]; r7 = u8[r1+8]; r8 = &data; r9 = r10; r9 += -16; u64[r10-8] = 0; u64[r10-16] = 0; r0 = 0;"
	for i, statements := range b.functions {
		name := fmt.Sprint("f", i)
		if i > 0 && !strings.Contains(text, " "+name+";") {
			continue
		} else if i > 0 {
			if i == 1 && b.global {
				text += "global: "
			}
			text += name + ": r6 = r1; r7 = 0; r8 = r2; r9 = &data; r0 = 0;"
		}
		text += strings.Join(statements, ";\n") + "; exit;\n"
	}
	return text
}

// A trial runs a verified program, and returns what it did wrong or nil.
type trial func(*object.Program, *Facts, *rand.Rand) (violation any)

// breed tries every program that verifies on the way, and returns how many did.
func breed(t interface{ Fatalf(string, ...any) }, choices []byte, try trial) (verified int) {
	b := &breeder{choices: choices}
	b.global = b.choose(3) == 0
	for i := range b.functions {
		for label := range labelsEach {
			b.functions[i] = append(b.functions[i], fmt.Sprintf("l%d_%d:", i, label))
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for len(b.choices) > 0 {
		i := max(b.choose(5)-2, 0)
		if !strings.Contains(b.text(), fmt.Sprintf("l%d_0:", i)) {
			i = 0
		}
		before, at := b.functions[i], b.choose(len(b.functions[i])+1)
		if b.choose(4) == 0 && at < len(before) && !strings.HasSuffix(before[at], ":") {
			b.functions[i] = slices.Concat(before[:at], before[at+1:])
		} else {
			b.functions[i] = slices.Concat(before[:at], []string{b.statement(i)}, before[at:])
		}
		if strings.Contains(strings.Join(b.functions[2], ";"), " f1") { // text lays functions out in order
			b.functions[i] = before
			continue
		}
		p := assemble(b.text())
		facts, err := within(2000, p, testProfile)
		if err != nil {
			b.functions[i] = before
			continue
		}
		verified++
		if violation := try(p, facts, random); violation != nil {
			t.Fatalf("%v in the verified program\n%s", violation, b.text())
		}
	}
	return verified
}

func onCheckedMachine(p *object.Program, facts *Facts, random *rand.Rand) (violation any) {
	for i := 0; i < 8 && violation == nil; i++ {
		violation = runChecked(p, facts, random)
	}
	return violation
}

// For the tests that link the programs, which cannot be in this package.
var Breed, RandomChoices = breed, randomChoices

func randomChoices(seed uint64) []byte {
	random, choices := rand.New(rand.NewPCG(seed, 0)), make([]byte, 600)
	for i := range choices {
		choices[i] = byte(random.Uint32())
	}
	return choices
}

func TestVerifiedProgramsKeepToTheirMemory(t *testing.T) {
	t.Parallel()
	verified := 0
	property.Check(t, func(t *rapid.T) {
		verified += breed(t, randomChoices(rapid.Uint64().Draw(t, "seed")), onCheckedMachine)
	})
	if verified < 3000 {
		t.Errorf("only %d programs verified, too few to show anything", verified)
	}
}

func FuzzSoundness(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(randomChoices(seed))
	}
	f.Fuzz(func(t *testing.T, choices []byte) { breed(t, choices[:min(len(choices), 2000)], onCheckedMachine) })
}

package verify

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/insn"
	"xtop/engine/internal/object"
)

var testMaps = []*object.Map{
	{MapSpec: &ebpf.MapSpec{Name: "hash", Type: ebpf.Hash, KeySize: 4, ValueSize: 16, MaxEntries: 3}},
	{MapSpec: &ebpf.MapSpec{Name: "small", Type: ebpf.LRUCPUHash, KeySize: 4, ValueSize: 8, MaxEntries: 2}},
	{MapSpec: &ebpf.MapSpec{Name: "data", Type: ebpf.Array, KeySize: 4, ValueSize: 64, MaxEntries: 1}, Data: make([]byte, 64)},
	{MapSpec: &ebpf.MapSpec{Name: "rodata", Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1}, Data: []byte{0, 7, 0xff, 0, 0, 0, 0, 0}, Frozen: true},
	{MapSpec: &ebpf.MapSpec{Name: "ring", Type: ebpf.RingBuf, MaxEntries: 4096}},
	{MapSpec: &ebpf.MapSpec{Name: "programs", Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 2}},
	{MapSpec: &ebpf.MapSpec{Name: "trie", Type: ebpf.LPMTrie}},
	{MapSpec: &ebpf.MapSpec{Name: "percpu", Type: ebpf.PerCPUArray, KeySize: 4, ValueSize: 13, MaxEntries: 2}},
}

// testProfile has a context of 64 bytes on every architecture.
var testProfile = func() *abi.Profile {
	p := abi.Host()
	p.Contexts = []abi.Context{{Section: "test", Size: 64}}
	return p
}()

var (
	mnemonics = map[string]insn.Op{
		"=": insn.Mov, "+=": insn.Add, "-=": insn.Sub, "*=": insn.Mul, "/=": insn.Div, "%=": insn.Mod, "s/=": insn.SDiv, "s%=": insn.SMod,
		"&=": insn.And, "|=": insn.Or, "^=": insn.Xor, "<<=": insn.Lsh, ">>=": insn.Rsh, "s>>=": insn.Arsh,
		"==": insn.JEq, "!=": insn.JNe, ">": insn.JGt, ">=": insn.JGe, "<": insn.JLt, "<=": insn.JLe, "&": insn.JSet,
		"s>": insn.JSGt, "s>=": insn.JSGe, "s<": insn.JSLt, "s<=": insn.JSLe,
		"neg": insn.Neg, "swap": insn.Swap, "truncate": insn.Truncate, "add": insn.AtomicAdd, "xchg": insn.AtomicXchg, "cmpxchg": insn.AtomicCmpXchg,
	}
	parsed        sync.Map // the breeder assembles the same statements over and over
	memoryOperand = regexp.MustCompile(`^([us])(\d+)\[r(\d+)([-+]\d+)?\]$`)
)

func integer(text string) int64 {
	n, err := strconv.ParseInt(text, 0, 64)
	if err != nil && text != "" {
		panic(err)
	}
	return n
}

// assemble reads statements such as "again: r1 = u32[r10-4]; if w1 s< 9 goto again; r1 = map hash; r2 = &data;
// r2 = func f; call f; bpf loop; add u64[r1] r2; r1 = s8 r2; neg w1; exit".
// The label "global" starts a global function of a number and a pointer to 16 bytes.
func assemble(text string) *object.Program {
	p := &object.Program{Section: "test", Maps: testMaps}
	labels, uses := map[string]int{}, map[int]string{}
	for statement := range strings.SplitSeq(text, ";") {
		words := strings.Fields(statement)
		for len(words) > 0 && strings.HasSuffix(words[0], ":") {
			labels[strings.TrimSuffix(words[0], ":")], words = len(p.Code), words[1:]
		}
		if len(words) == 0 {
			continue
		}
		known, ok := parsed.Load(statement)
		if !ok {
			known = parse(words)
			parsed.Store(statement, known)
		}
		in := known.(insn.Instruction)
		if _, ok := in.Target(0); ok {
			uses[len(p.Code)] = words[len(words)-1]
		}
		if p.Code = append(p.Code, in); in.Op == insn.Const {
			p.Code = append(p.Code, insn.Instruction{})
		}
	}
	if entry, ok := labels["global"]; ok {
		p.Globals = map[int][]int{entry: {0, 16}}
	}
	for at, label := range uses {
		target, ok := labels[label]
		if !ok {
			panic("no label " + label)
		}
		p.Code[at].Off = int32(target - at - 1)
	}
	return p
}

func parse(words []string) insn.Instruction {
	switch words[0] {
	case "exit":
		return insn.Instruction{Op: insn.Exit}
	case "goto":
		return insn.Instruction{Op: insn.Goto}
	case "call":
		return insn.Instruction{Op: insn.Call}
	case "bpf":
		for id, helper := range testProfile.Helpers {
			if helper.Name == words[1] {
				return insn.Instruction{Op: insn.CallHelper, Imm: int64(id)}
			}
		}
		return insn.Instruction{Op: insn.CallHelper, Imm: integer(words[1])}
	case "if":
		return operation(mnemonics[words[2]], words[1], words[3])
	case "neg", "swap", "truncate":
		return operation(mnemonics[words[0]], words[1], "0")
	case "add", "xchg", "cmpxchg":
		in := operation(mnemonics[words[0]], words[1], words[2])
		in.Fetch = in.Op != insn.AtomicAdd
		return in
	}
	in := operation(mnemonics[words[1]], words[0], "0")
	mapIndex := func(name string) int64 {
		return int64(slices.IndexFunc(testMaps, func(m *object.Map) bool { return m.Name == name }))
	}
	switch m := memoryOperand.FindStringSubmatch(words[2]); {
	case memoryOperand.MatchString(words[0]):
		in = operation(insn.Store, words[0], words[2])
	case m != nil:
		in.Op = map[string]insn.Op{"u": insn.Load, "s": insn.LoadSX}[m[1]]
		in.Size, in.Src, in.Off = uint8(integer(m[2])/8), insn.Reg(integer(m[3])), int32(integer(m[4]))
	case words[2] == "map":
		in.Op, in.Ref, in.Imm = insn.Const, insn.RefMapIndex, mapIndex(words[3])
	case words[2][0] == '&':
		in.Op, in.Ref, in.Imm = insn.Const, insn.RefMapIndexValue, mapIndex(words[2][1:])
	case words[2] == "func":
		in.Op, in.Ref = insn.Const, insn.RefFunc
	case words[2][0] == 's':
		in = operation(insn.MovSX, words[0], words[3])
		in.Imm = integer(words[2][1:]) / 8
	default:
		in = operation(in.Op, words[0], words[2])
	}
	return in
}

func operation(op insn.Op, dst, src string) insn.Instruction {
	in := insn.Instruction{Op: op, Size: 8}
	if m := memoryOperand.FindStringSubmatch(dst); m != nil {
		in.Size, in.Dst, in.Off = uint8(integer(m[2])/8), insn.Reg(integer(m[3])), int32(integer(m[4]))
	} else if in.Dst = insn.Reg(integer(dst[1:])); dst[0] == 'w' {
		in.Size = 4
	}
	if in.HasSrc = src[0] == 'r' || src[0] == 'w'; in.HasSrc {
		in.Src = insn.Reg(integer(src[1:]))
	} else {
		in.Imm = integer(src)
	}
	return in
}

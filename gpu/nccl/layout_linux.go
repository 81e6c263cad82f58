package nccl

// NCCL's API tells a communicator's rank and size, but calling it in the target is not safe, and nothing tells what the
// ranks have in common. So struct ncclComm is read. In 2.22 to 2.32 it has, at offsets that change with each release:
//
//	uint64_t commHash; int rank; int nRanks;   the hash is the same in all ranks
//	uint64_t seqNumber[5];                     since RAS: the collectives launched, by ncclFunc_t
//
// The offsets are taken from the code that uses them. RAS also lists a process's communicators, in ncclComms[nNcclComms].

import (
	"iter"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"xtop/internal/elffile"
)

// A layout says where one build of NCCL keeps things. Each is 0 if it is not known.
type layout struct {
	membership, counters uint64 // offsets in a communicator
	list, listLength     uint64 // addresses in the file
}

// The rank lies after the channels, and the counters not far after it.
const leastRankOffset, countersReach = 0x100, 128 << 10

const countingFunction = "_Z27ncclProfilerStartTaskEventsP14ncclKernelPlan"

func layoutOf(file *elffile.File) (l layout) {
	rank, found := rankOffset(codeOf(file, "ncclCommUserRank"), codeOf(file, "ncclCommCount"))
	if !found {
		return l
	}
	l.membership, l.counters = rank-8, countersOffset(codeOf(file, countingFunction), rank)
	if l.counters != 0 {
		l.list, _ = file.Lookup("ncclComms")
		l.listLength, _ = file.Lookup("nNcclComms")
	}
	return l
}

func codeOf(file *elffile.File, name string) []byte {
	const longest = 64 << 10
	symbol, _ := file.LookupSymbol(name)
	code := make([]byte, min(symbol.Size, longest))
	n, _ := file.ReadMemory(code, symbol.Addr)
	return code[:max(0, n)]
}

// instructions steps over those that the decoder does not know a byte at a time, after which it soon finds its footing.
func instructions(code []byte) iter.Seq[x86asm.Inst] {
	return func(yield func(x86asm.Inst) bool) {
		for len(code) > 0 {
			inst, err := x86asm.Decode(code, 64)
			if err == nil && !yield(inst) {
				return
			}
			code = code[max(1, inst.Len):]
		}
	}
}

// rankOffset wants the one field that the first function loads and the second does not, just before one that it does.
func rankOffset(userRank, count []byte) (uint64, bool) {
	loads := func(code []byte) (offsets []int64) {
		for inst := range instructions(code) {
			m, ok := inst.Args[1].(x86asm.Mem)
			if ok && inst.Op == x86asm.MOV && inst.MemBytes == 4 && m.Index == 0 && m.Base != x86asm.RIP && int32(m.Disp) >= leastRankOffset {
				offsets = append(offsets, m.Disp)
			}
		}
		return offsets
	}
	sizes := loads(count)
	ranks := slices.DeleteFunc(loads(userRank), func(at int64) bool {
		return at%8 != 0 || slices.Contains(sizes, at) || !slices.Contains(sizes, at+4)
	})
	return only(ranks)
}

// countersOffset finds the array in which the code adds one to a word. Compilers split its offset between the operand
// and the registers, so the constants that those have gathered are followed.
func countersOffset(code []byte, rank uint64) uint64 {
	added := map[x86asm.Reg]int64{}
	constantOf := func(m x86asm.Mem) int64 { return int64(int32(m.Disp)) + added[m.Base] + int64(m.Scale)*added[m.Index] }
	var offsets []int64
	for inst := range instructions(code) {
		by, constant := inst.Args[1].(x86asm.Imm)
		switch to := inst.Args[0].(type) {
		case x86asm.Mem:
			at := constantOf(to)
			if (inst.Op == x86asm.INC || inst.Op == x86asm.ADD && by == 1) && inst.MemBytes == 8 && at%8 == 0 && uint64(at)-rank < countersReach {
				offsets = append(offsets, at)
			}
		case x86asm.Reg:
			if x86asm.EAX <= to && to <= x86asm.R15L {
				to += x86asm.RAX - x86asm.EAX
			}
			switch from, isAddress := inst.Args[1].(x86asm.Mem); {
			case inst.Op == x86asm.ADD && constant:
				added[to] += int64(by)
			case inst.Op == x86asm.LEA && isAddress:
				added[to] = constantOf(from)
			case inst.Op != x86asm.CMP && inst.Op != x86asm.TEST:
				delete(added, to)
			}
		}
	}
	offset, _ := only(offsets)
	return offset
}

// only returns the offset on which all agree.
func only(offsets []int64) (uint64, bool) {
	if offsets = slices.Compact(offsets); len(offsets) != 1 {
		return 0, false
	}
	return uint64(offsets[0]), true
}

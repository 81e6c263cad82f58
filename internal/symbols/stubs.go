package symbols

import (
	"debug/elf"
	"encoding/binary"
	"strings"

	"xtop/internal/a64"
)

// A jump is an x86-64 instruction that ends in a displacement from its own end.
type jump struct {
	opcode       string
	displacement int // bytes
}

var (
	jumpIndirect = jump{"\xff\x25", 4} // through a word in memory
	jumpNear     = jump{"\xe9", 4}
	jumpShort    = jump{"\xeb", 1}
)

// jumpAt returns the address that the jump names, if the code at addr starts with it.
func (m *module) jumpAt(addr uint64, j jump) (uint64, bool) {
	const endbr64, bnd = "\xf3\x0f\x1e\xfa", "\xf2"
	var code [24]byte
	n, _ := m.file.ReadMemory(code[:], addr)
	if m.file.Machine == elf.EM_AARCH64 {
		return arm64Jump(code[:n], addr, j)
	}
	rest, ok := strings.CutPrefix(strings.TrimPrefix(strings.TrimPrefix(string(code[:n]), endbr64), bnd), j.opcode)
	if !ok || len(rest) < j.displacement || m.file.Machine != elf.EM_X86_64 {
		return 0, false
	}
	end := addr + uint64(n-len(rest)+j.displacement)
	if j.displacement == 1 {
		return end + uint64(int8(rest[0])), true
	}
	return end + uint64(int32(binary.LittleEndian.Uint32([]byte(rest)))), true
}

// arm64Jump is jumpAt for the instructions that do on arm64 what j does on x86-64.
func arm64Jump(code []byte, addr uint64, j jump) (uint64, bool) {
	if j == jumpIndirect {
		return a64.StubSlot(code, addr)
	}
	if a64.At(code).IsLandingPad() {
		code, addr = code[a64.Size:], addr+a64.Size
	}
	to, _ := a64.At(code).Target(addr)
	return to, a64.At(code).Flow() == a64.Jump
}

// stubName names an entry of a procedure linkage table after the function that it leads to: "memcpy@plt".
func (m *module) stubName(addr uint64) string {
	if m.file.MachO != nil {
		return m.machOStubName(addr)
	}
	for _, s := range m.file.Sections {
		if addr-s.Addr >= s.Size || !strings.HasPrefix(s.Name, ".plt") && s.Name != ".iplt" {
			continue
		}
		size := uint64(16)
		if _, short := m.jumpAt(s.Addr+8, jumpIndirect); short { // .plt.got and static programs, without endbr64
			size = 8
		}
		start := addr - (addr-s.Addr)%size
		if m.file.Machine == elf.EM_AARCH64 { // entries have 16 or 24 bytes
			for start = addr; start > s.Addr && addr-start < 24; start -= a64.Size {
				if _, starts := m.jumpAt(start, jumpIndirect); starts {
					break
				}
			}
		}
		return m.cached(start, func() string { return m.stubTarget(start) })
	}
	return ""
}

func (m *module) stubTarget(stub uint64) string {
	slot, ok := m.jumpAt(stub, jumpIndirect)
	if !ok {
		return ""
	}
	for r := range m.file.Relocations() {
		if r.Addr != slot {
			continue
		}
		var name string
		if r.Symbol == 0 { // an indirect function, known by its resolver
			name = m.symbolName(r.Addend)
		} else if s, ok := m.file.Dynsym().At(r.Symbol); ok {
			name = Demangle(m.file.Dynsym().Name(s.NameOffset))
		}
		if name != "" {
			return name + "@plt"
		}
	}
	return ""
}

// vdsoBodyName names a function of the vDSO after the export that jumps to it. Many kernels build
// clock_gettime as that one jump, and strip the name of its body.
func (m *module) vdsoBodyName(addr uint64) string {
	if m.Path != "[vdso]" {
		return ""
	}
	body, ok := m.funcStart(addr)
	if !ok {
		return ""
	}
	for _, s := range m.file.Dynsym().All() {
		for _, j := range []jump{jumpNear, jumpShort} {
			if to, ok := m.jumpAt(s.Addr, j); ok && to == body && s.Type == elf.STT_FUNC {
				return m.symbolName(s.Addr)
			}
		}
	}
	return ""
}

package symbols

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"strings"
)

// Pieces of x86-64 code. They are read from files, so this builds everywhere.
var (
	branchTarget = []byte{0xf3, 0x0f, 0x1e, 0xfa} // endbr64
	boundPrefix  = []byte{0xf2}
	jumpIndirect = []byte{0xff, 0x25} // jmp *disp32(%rip)
	jumpDirect   = []byte{0xe9}       // jmp disp32
)

// jumpAt returns the address named by the jump with that opcode, if the code at addr starts with one.
func (m *module) jumpAt(addr uint64, opcode []byte) (uint64, bool) {
	var code [16]byte
	n, _ := m.file.ReadMemory(code[:], addr)
	rest, ok := bytes.CutPrefix(bytes.TrimPrefix(bytes.TrimPrefix(code[:n], branchTarget), boundPrefix), opcode)
	if !ok || len(rest) < 4 || m.file.Machine != elf.EM_X86_64 {
		return 0, false
	}
	end := addr + uint64(n-len(rest)) + 4
	return end + uint64(int32(binary.LittleEndian.Uint32(rest))), true
}

// stubName names an entry of a procedure linkage table after the function that it leads to: "memcpy@plt".
func (m *module) stubName(addr uint64) string {
	for _, s := range m.file.Sections {
		if addr-s.Addr >= s.Size || !strings.HasPrefix(s.Name, ".plt") && s.Name != ".iplt" {
			continue
		}
		size := uint64(16)
		if _, short := m.jumpAt(s.Addr+8, jumpIndirect); short { // .plt.got and static programs, without endbr64
			size = 8
		}
		start := addr - (addr-s.Addr)%size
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
		if to, ok := m.jumpAt(s.Addr, jumpDirect); ok && to == body && s.Type == elf.STT_FUNC {
			return m.symbolName(s.Addr)
		}
	}
	return ""
}

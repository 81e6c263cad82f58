package symbols

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"os"
	"slices"
	"sort"
	"strconv"
	"sync"
	"time"

	"xtop/recorder"
)

const (
	// unknownKernel labels all kernel code without a name, so that its samples merge and no address is recorded.
	unknownKernel = "[kernel]"
	// reloadInterval limits how often an unknown address makes us look for modules that were loaded since.
	reloadInterval    = time.Minute
	maxKernelFunction = 256 << 10
	kernelPage        = 4096
)

var kernelModule = &recorder.Module{
	Kind:    recorder.FrameKernel,
	Path:    "[kernel]",
	Symbols: &kernel{open: openKallsyms},
}

func openKallsyms() (io.ReadCloser, error) { return os.Open("/proc/kallsyms") }

// Kernel returns the module of the running kernel, its modules and its BPF programs. Addresses are used as they are.
func Kernel() *recorder.Module { return kernelModule }

type kernel struct {
	open func() (io.ReadCloser, error)

	mu     sync.Mutex
	table  kernelTable
	loaded time.Time
}

func (k *kernel) Function(addr uint64) recorder.Symbol {
	k.mu.Lock()
	defer k.mu.Unlock()
	name := k.table.name(addr)
	if name == "" && (k.loaded.IsZero() || time.Since(k.loaded) > reloadInterval) {
		k.loaded = time.Now()
		if r, err := k.open(); err == nil {
			k.table = parseKallsyms(r)
			r.Close()
		}
		name = k.table.name(addr)
	}
	return recorder.Symbol{Kind: recorder.FrameKernel, Name: cmp.Or(Demangle(name), unknownKernel)}
}

func (*kernel) Source(uint64) []recorder.Symbol { return nil }

type kernelTable struct {
	symbols []kernelSymbol
	names   []byte
}

type kernelSymbol struct {
	addr       uint64
	nameOffset uint32
	nameLength uint16 // 0 for a symbol that only ends the function before it
	owner      uint16 // numbers the runs of lines of one module
}

// parseKallsyms reads lines of "address type name [module]". Hidden addresses read as 0, which leaves it empty.
func parseKallsyms(r io.Reader) kernelTable {
	const hiddenAfter = 4096                                                   // lines; per-CPU variables come first and have small addresses even when shown
	t := kernelTable{make([]kernelSymbol, 0, 128<<10), make([]byte, 0, 2<<20)} // a usual kernel's; untouched pages cost nothing
	var owner uint16
	var ownerName []byte
	lines := bufio.NewScanner(bufio.NewReaderSize(r, 64<<10))
	for count := 0; lines.Scan() && (count < hiddenAfter || len(t.symbols) > 0); count++ {
		digits, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		addr, err := strconv.ParseUint(string(digits), 16, 64)
		if err != nil || addr == 0 || len(rest) < 3 {
			continue
		}
		name, module, _ := bytes.Cut(rest[2:], []byte("\t"))
		if bytes.HasPrefix(name, []byte("__pfx_")) || bytes.HasPrefix(name, []byte("__cfi_")) {
			continue // padding before each function, half of the file
		}
		if !bytes.Equal(module, ownerName) {
			owner, ownerName = owner+1, bytes.Clone(module)
		}
		s := kernelSymbol{addr: addr, owner: owner}
		if bytes.IndexByte([]byte("tTwW"), rest[0]) >= 0 && !isTextBoundary(name) {
			s.nameOffset, s.nameLength = uint32(len(t.names)), uint16(len(name))
			t.names = append(t.names, name...)
		}
		t.symbols = append(t.symbols, s)
	}
	slices.SortFunc(t.symbols, func(a, b kernelSymbol) int { return cmp.Compare(a.addr, b.addr) })
	return t
}

// isTextBoundary recognises the linker's labels, which have the type of functions.
func isTextBoundary(name []byte) bool {
	switch string(name) {
	case "_text", "_stext", "_etext", "_sinittext", "_einittext":
		return true
	}
	return bytes.HasPrefix(name, []byte("__")) &&
		(bytes.HasSuffix(name, []byte("_text_start")) || bytes.HasSuffix(name, []byte("_text_end")))
}

// name returns "" for an unknown address. The file gives no sizes, so a function ends at the next symbol.
func (t kernelTable) name(addr uint64) string {
	next := sort.Search(len(t.symbols), func(i int) bool { return t.symbols[i].addr > addr })
	if next == 0 {
		return ""
	}
	nearest := t.symbols[next-1]
	reach := uint64(maxKernelFunction)
	if next == len(t.symbols) || t.symbols[next].owner != nearest.owner {
		reach = kernelPage // the end of a module: what follows may be anything
	}
	var best alias
	for i := next - 1; i >= 0 && t.symbols[i].addr == nearest.addr && addr-nearest.addr < reach; i-- {
		s := t.symbols[i]
		a := alias{name: string(t.names[s.nameOffset:][:s.nameLength])}
		if a.name != "" && (best.name == "" || a.compare(best) < 0) {
			best = a
		}
	}
	return best.name
}

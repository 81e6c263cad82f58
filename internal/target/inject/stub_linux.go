//go:build amd64 || arm64

package inject

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
)

// The types below mirror stub/stub.c, which explains their fields.

type frame struct {
	Mailbox, MailboxSize, Nonce                 uint64
	ErrnoLocation, PthreadCreate, PthreadDetach uint64
	Join                                        uint64
}

// A holding starts the resumption, which ends every frame.
type holding struct {
	Blocked, PreBlocked uint64
	Interruption        interruption
}

type interruption uint64

const (
	never interruption = iota
	unlessSARestart
	byAnyHandler
)

// A reply is the first part of the mailbox.
type reply struct {
	Nonce   uint64
	Outcome outcome
	Code    int64
	Message [1000]byte
}

type outcome uint64

const (
	pending outcome = iota
	called
	expired
	noThread
	noProc
	noMemfd
	noLibrary
	noEntry
)

// An order is the part of the mailbox that follows the word `delivered`.
type order struct {
	Dlopen, Dlsym, Dlerror uint64
	Blocked, ImageSize     uint64
	Name, Entry            [maxName + 1]byte
	ThreadSelf             [24]byte
	Directory              [104]byte
	Path                   [256]byte
}

const (
	maxName     = 127
	wordSize    = 8
	deliveredAt = 1024
	orderAt     = deliveredAt + wordSize
	imageAt     = largestPage
)

func encode(v any) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, v)
	return b
}

// write stores b in writable memory of the thread's process.
func write(tid int, addr uint64, b []byte) error {
	local := []unix.Iovec{{Base: &b[0], Len: uint64(len(b))}}
	n, err := unix.ProcessVMWritev(tid, local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(b)}}, 0)
	switch {
	case errors.Is(err, unix.ESRCH):
		err = target.ErrGone
	case err == nil && n < len(b):
		err = unix.EFAULT
	case err == nil:
		return nil
	}
	return fmt.Errorf("write %d bytes at %#x: %w", len(b), addr, err)
}

// placing keeps two stubs from choosing the same place.
var placing sync.Mutex

// placeStub puts the stub where no code is: between the end of a file's code and the end of its page. Every xtop
// of one version writes the same bytes to the same place, so it does not matter who else is writing or running them.
func (prog *program) placeStub(tid int, stub []byte, modules []*module) (uint64, error) {
	placing.Lock()
	defer placing.Unlock()
	size := uint64(len(stub)+15) &^ 15
	code := make([]byte, size)
	copy(code, stub)
	for _, m := range modules {
		if m.mapping.End-m.codeEnd < size || m.mapping.End-m.codeEnd >= uint64(os.Getpagesize()) && m.file != nil {
			continue
		}
		addr := m.mapping.End - size
		found, original := make([]byte, size), make([]byte, size)
		if _, err := prog.process.ReadMemory(found, addr); err != nil {
			return 0, err
		}
		if m.file != nil { // past its end a file maps as zeros, and so does the vDSO
			_, _ = m.file.ReadAt(original, int64(m.mapping.Offset+addr-m.mapping.Start))
		}
		if !isMixOf(found, original, code) {
			continue // another version's stub, or another tool's
		}
		if bytes.Equal(found, code) {
			return addr, nil
		}
		if _, err := unix.PtracePokeText(tid, uintptr(addr), code); err == nil {
			return addr, nil
		}
	}
	if len(modules) > 0 && modules[0].mapping.Path == "[vdso]" && prog.replaceSections(modules[0], code) {
		return modules[0].mapping.End - size, nil
	}
	return 0, unsupported(prog.process, "it has no spare room beside its code")
}

// replaceSections is the last resort, for a static program whose code ends with its page, on a kernel whose vDSO does
// too. The stub takes the place of the vDSO's section headers, which no running program reads.
func (prog *program) replaceSections(vdso *module, code []byte) bool {
	var header elf.Header64
	start, end := vdso.mapping.Start, vdso.mapping.End
	image, at := prog.read(start, int(end-start)), end-start-uint64(len(code))
	if _, err := binary.Decode(image, binary.LittleEndian, &header); err != nil || uint64(len(image)) != end-start || start+at < vdso.codeEnd {
		return false
	}
	sectionsEnd := header.Shoff + uint64(header.Shnum)*uint64(header.Shentsize)
	if sectionsEnd <= at || sectionsEnd > end-start || len(bytes.Trim(image[sectionsEnd:], "\x00")) > 0 {
		return false // something else is in the way
	}
	header.Shoff, header.Shnum, header.Shstrndx = 0, 0, 0
	copy(image, encode(header))
	copy(image[at:], code)
	memory, err := os.OpenFile(prog.process.Path("mem"), os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer memory.Close()
	_, err = memory.WriteAt(image, int64(start)) // in one call, which the death of xtop does not divide
	return err == nil
}

// isMixOf reports whether each byte of found is a's or b's: an xtop may have been killed while it wrote.
func isMixOf(found, a, b []byte) bool {
	for i := range found {
		if found[i] != a[i] && found[i] != b[i] {
			return false
		}
	}
	return true
}

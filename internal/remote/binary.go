package remote

import (
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"xtop/internal/fault"
)

// machines are those that xtop profiles on, by what uname -m calls them.
var machines = map[string]elf.Machine{"x86_64": elf.EM_X86_64, "aarch64": elf.EM_AARCH64}

// A program is an open xtop that can be sent.
type program struct {
	*os.File
	size int64
	sum  string
}

// chooseProgram returns self if it runs anywhere on that platform, as uname -sm names it, and else given.
func chooseProgram(host, platform, self, given string) (*program, error) {
	system, machine, _ := strings.Cut(platform, " ")
	want, known := machines[machine]
	if system != "Linux" || !known {
		return nil, fault.New("Install xtop there, if there is one for it", "%s has no xtop, and none can be copied to %s", host, platform)
	}
	p, err := openProgram(self, want, true)
	switch {
	case err == nil:
		return p, nil
	case given == "":
		return nil, fault.New("Install it there, or give --remote-binary a static build for "+platform,
			"%s has no xtop that this one can talk to, and this one cannot be copied: %w", host, err)
	}
	if p, err = openProgram(given, want, false); err != nil {
		return nil, fault.New("Give --remote-binary an xtop for "+platform, "cannot copy %s to %s: %w", given, host, err)
	}
	return p, nil
}

func openProgram(path string, machine elf.Machine, static bool) (*program, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("there is no such file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	p, hash := &program{File: f}, sha256.New()
	if err = suits(f, machine, static); err == nil {
		p.size, err = io.Copy(hash, f)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	p.sum = fmt.Sprintf("%x", hash.Sum(nil)[:16])
	return p, nil
}

func suits(f *os.File, machine elf.Machine, static bool) error {
	program, err := elf.NewFile(f)
	switch {
	case err != nil || program.OSABI != elf.ELFOSABI_NONE && program.OSABI != elf.ELFOSABI_LINUX:
		return errors.New("it is not a Linux program")
	case program.Machine != machine:
		return errors.New("it is for another processor")
	case static && slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }):
		return errors.New("it is dynamically linked")
	}
	return nil
}

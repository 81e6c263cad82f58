package python

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/elffile"
	"xtop/internal/target"
)

// dedicatedName matches python3.12, python3.13t and libpython3.9.so.1.0, but no extension module.
var dedicatedName = regexp.MustCompile(`^(platform-python[0-9.]*|python[0-9.]*[a-z]{0,2}|libpython[0-9].*\.so.*)$`)

// Find returns the interpreter among a process's mappings, or nil and no error when there is none. It reads only
// files, so the interpreter need not have started yet. The error for one that it cannot read is a fault.Error.
func Find(p *target.Process, maps []target.Mapping) (*Interpreter, error) {
	exe, _ := os.Readlink(p.Path("exe"))
	exe = strings.TrimSuffix(exe, " (deleted)")
	var program *image
	for _, m := range candidates(maps, exe) {
		im, file, err := openImage(p, m)
		if err != nil {
			if dedicatedName.MatchString(path.Base(m.Path)) {
				return nil, fmt.Errorf("read Python: %w", err)
			}
			continue
		}
		defer file.Close()
		if m.Path == exe {
			program = im
		}
		if !im.has("Py_GetVersion") {
			continue
		}
		b, err := im.describe(program)
		if err != nil {
			return nil, err
		}
		in := newInterpreter(b, &processMemory{Process: p, thread: p.PID})
		in.threads.pthreadTID, in.threads.ownID = pthreadTID(maps), ownIDs(p)
		in.threads.outerID = outerIDs(p, in.threads.ownID)
		return in, nil
	}
	return nil, nil
}

// candidates returns the code of the files that may hold an interpreter, in the order in which the loader looks.
func candidates(maps []target.Mapping, exe string) []target.Mapping {
	var found []target.Mapping
	for _, m := range maps {
		switch {
		case !m.Exec || slices.ContainsFunc(found, func(f target.Mapping) bool { return f.Path == m.Path }):
		case m.Path == exe && exe != "":
			found = slices.Insert(found, 0, m)
		case dedicatedName.MatchString(path.Base(m.Path)):
			found = append(found, m)
		}
	}
	return found
}

func openImage(p *target.Process, m target.Mapping) (*image, *os.File, error) {
	file, err := p.OpenMapped(m)
	if err != nil {
		return nil, nil, err
	}
	f, err := elffile.New(file)
	if err != nil {
		file.Close()
		return nil, nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	bias, ok := f.Bias(m.Start, m.Offset)
	if !ok {
		file.Close()
		return nil, nil, fmt.Errorf("%s has no code at offset %#x", m.Path, m.Offset)
	}
	return &image{File: f, bias: bias, dedicated: dedicatedName.MatchString(path.Base(m.Path))}, file, nil
}

// pthreadTID returns the offset of tid in the C library's struct pthread, or 0. The kernel keeps that field true:
// it sets it in a forked child, and clears it when the thread ends.
func pthreadTID(maps []target.Mapping) uint64 {
	musl := slices.ContainsFunc(maps, func(m target.Mapping) bool { return strings.Contains(m.Path, "/ld-musl-") })
	switch {
	case runtime.GOARCH != "amd64":
		return 0
	case musl:
		return muslTID
	}
	return glibcTID
}

// ownIDs returns a function that gives the id by which the process knows one of its threads.
func ownIDs(p *target.Process) func(tid int) (int, bool) {
	innermost := func(tid int) (id int, nested, ok bool) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/status", p.PID, tid))
		_, line, _ := strings.Cut(string(status), "\nNSpid:")
		line, _, _ = strings.Cut(line, "\n")
		if ids := strings.Fields(line); len(ids) > 1 {
			id, err = strconv.Atoi(ids[len(ids)-1])
			return id, true, err == nil
		}
		return tid, false, err == nil
	}
	if _, nested, _ := innermost(p.PID); !nested {
		return func(tid int) (int, bool) { return tid, true }
	}
	return func(tid int) (int, bool) {
		id, _, ok := innermost(tid)
		return id, ok
	}
}

// outerIDs returns the inverse of ownID.
func outerIDs(p *target.Process, ownID func(int) (int, bool)) func(own int) int {
	if first, _ := ownID(p.PID); first == p.PID {
		return func(own int) int { return own }
	}
	outer := map[int]int{}
	return func(own int) int {
		if id, ok := ownID(outer[own]); ok && id == own {
			return outer[own]
		}
		clear(outer)
		tids, _ := p.Threads()
		for _, tid := range tids {
			if id, ok := ownID(tid); ok {
				outer[id] = tid
			}
		}
		return outer[own]
	}
}

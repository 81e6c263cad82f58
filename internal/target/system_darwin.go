package target

import "xtop/internal/fault"

var errNoSystem = fault.New("Attach to HOST:PID on Linux", "this version cannot read the processes of macOS")

// StopsWholeProcess says that a stop of one thread halts the others too, and ReadsStop that reading memory is a stop.
const StopsWholeProcess, ReadsStop = false, false

type system struct{}

// All lists the pids of the machine's processes.
func All() ([]int, error) { return nil, errNoSystem }

func readProcess(int) (Stat, error) { return Stat{}, errNoSystem }

// Threads lists the ids of the process's threads.
func (p *Process) Threads() ([]int, error) { return nil, errNoSystem }

func (p *Process) readThread(int) (Stat, error) { return Stat{}, errNoSystem }

func (p *Process) identity() (uid int, command, environment []string) { return -1, nil, nil }

// Executable returns the path of the process's program, as its mappings have it.
func (p *Process) Executable() string { return "" }

// WorkingDirectory returns the process's.
func (p *Process) WorkingDirectory() string { return "" }

// Mappings reads the process's address space, in order of address.
func (p *Process) Mappings() ([]Mapping, error) { return nil, errNoSystem }

// ReadMemory fills b from addr. It returns the number of bytes read, and an error if that is not len(b).
func (p *Process) ReadMemory([]byte, uint64) (int, error) { return 0, errNoSystem }

// CheckStops says why no process could be stopped, or returns nil.
func CheckStops() error { return errNoSystem }

// CanStop says why Stop would be refused, or returns nil.
func (p *Process) CanStop() error { return errNoSystem }

func (p *Process) stop(int, func(*Stopped) error) error { return errNoSystem }

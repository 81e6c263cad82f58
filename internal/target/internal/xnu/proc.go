package xnu

import (
	"encoding/binary"
	"strings"
	"time"
	"unsafe"
)

// maxListed is far more than macOS allows of processes, or of threads in one.
const maxListed = 1 << 20

// list calls fill with more room until some is left over. It is empty if fill fails.
func list[T int32 | uint64](fill func(first *T, size int32) (count int32)) (ids []int) {
	for room := 512; room <= maxListed && ids == nil; room *= 4 {
		buffer := make([]T, room)
		count := int(fill(&buffer[0], int32(room)*int32(unsafe.Sizeof(buffer[0]))))
		if count <= 0 {
			break
		}
		if count < room {
			for _, id := range buffer[:count] {
				ids = append(ids, int(id))
			}
		}
	}
	return ids
}

// PIDs lists the machine's processes.
func (k *Kernel) PIDs() []int { return list(k.procListAllPIDs) }

// Threads lists the ids of a process's threads. It is empty if the process has ended or is another user's.
func (k *Kernel) Threads(pid int) []int {
	return list(func(first *uint64, size int32) int32 {
		return k.procPIDInfo(int32(pid), procPIDListThreadIDs, 0, unsafe.Pointer(first), size) / 8
	})
}

func pidInfo[T any](k *Kernel, pid int, flavor int32, arg int) (info *T, ok bool) {
	info = new(T)
	size := int32(unsafe.Sizeof(*info))
	return info, k.procPIDInfo(int32(pid), flavor, uint64(arg), unsafe.Pointer(info), size) == size
}

// Usage is what a process has used.
type Usage struct {
	CPU, Reaped              time.Duration // its own, and that of the children that it has waited for
	RSS                      int64
	MinorFaults, MajorFaults int64
	Threads                  int
	Running                  bool
}

// Usage reports false if the process has ended or is another user's.
func (k *Kernel) Usage(pid int) (Usage, bool) {
	info, ok := pidInfo[taskInfo](k, pid, procPIDTaskInfo, 0)
	if !ok {
		return Usage{}, false
	}
	var children rusageInfo
	k.procPIDRusage(int32(pid), rusageInfoV1, &children) // zero if it has just ended
	return Usage{
		CPU: k.duration(info.user + info.system), Reaped: k.duration(children.childUser + children.childSystem),
		RSS: int64(info.resident), MinorFaults: max(0, int64(info.faults-info.pageIns)), MajorFaults: int64(info.pageIns),
		Threads: int(info.threads), Running: info.running > 0,
	}, true
}

func (k *Kernel) duration(ticks uint64) time.Duration {
	n, d := uint64(k.timebase.numerator), uint64(max(k.timebase.denominator, 1))
	return time.Duration(ticks/d*n + ticks%d*n/d)
}

// A Thread is the scheduler's account of one.
type Thread struct {
	Name  string // empty unless it was given one
	State byte   // as Linux spells it
	CPU   time.Duration
}

// Thread reports false if the thread has ended or is another user's.
func (k *Kernel) Thread(pid, tid int) (Thread, bool) {
	const states = "SRTSDX" // TH_STATE_RUNNING is 1; then come STOPPED, WAITING, UNINTERRUPTIBLE and HALTED
	info, ok := pidInfo[threadInfo](k, pid, procPIDThreadID64Info, tid)
	return Thread{terminated(info.name[:]), states[uint(info.state)%uint(len(states))], time.Duration(info.user + info.system)}, ok
}

// Executable returns the path of a process's program, or "".
func (k *Kernel) Executable(pid int) string {
	path := make([]byte, 4096) // PROC_PIDPATHINFO_MAXSIZE
	k.procPIDPath(int32(pid), &path[0], uint32(len(path)))
	return terminated(path)
}

// WorkingDirectory returns a process's, or "".
func (k *Kernel) WorkingDirectory(pid int) string {
	info, _ := pidInfo[directories](k, pid, procPIDVnodePathInfo, 0)
	return terminated(info[0].path[:])
}

// ParseArguments reads the value of kern.procargs2: the number of arguments, the program's path, padding, the arguments,
// the environment, and after an empty string the loader's own. The process may have overwritten them.
func ParseArguments(b []byte) (command, environment []string) {
	if len(b) < 4 {
		return nil, nil
	}
	count := uint64(binary.LittleEndian.Uint32(b))
	_, rest, _ := strings.Cut(string(b[4:]), "\x00")
	if rest = strings.Trim(rest, "\x00"); rest == "" {
		return nil, nil
	}
	for text := range strings.SplitSeq(rest, "\x00") {
		switch {
		case uint64(len(command)) < count:
			command = append(command, text)
		case text == "":
			return command, environment
		default:
			environment = append(environment, text)
		}
	}
	return command, environment
}

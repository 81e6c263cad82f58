package sched

import (
	"math"
	"path"
	"slices"
	"strings"

	"xtop/internal/syscalls"
	"xtop/recorder"
)

// clues give the reasons that kernel functions point to, by the starts of their names. Of the functions on a stack, the
// one with the earliest clue decides: a page fault that reads the disk is a page fault.
var clues = []struct {
	reason   recorder.WaitReason
	prefixes []string
}{
	{recorder.WaitStopped, []string{"do_signal_stop", "ptrace_stop", "__refrigerator", "do_freezer_trap"}},
	{recorder.WaitPageFault, []string{"asm_exc_page_fault", "exc_page_fault", "do_mem_abort", "handle_mm_fault", "handle_userfault", "do_swap_page"}},
	{recorder.WaitDisk, []string{
		"io_schedule", "folio_wait", "wait_on_page", "__folio_lock", "__lock_page", "__wait_on_buffer", "submit_bio_wait", "bio_await",
		"blk_", "rq_qos_wait", "balance_dirty_pages", "wb_wait_for", "jbd2_", "xlog_", "vfs_fsync", "do_fsync", "ksys_sync", "iomap_dio",
		"__iomap_dio", "rpc_wait", "request_wait_answer", "read_events",
	}},
	{recorder.WaitSleep, []string{"do_nanosleep", "hrtimer_nanosleep", "sigsuspend", "do_sigtimedwait", "__do_sys_pause", "__x64_sys_pause"}},
	{recorder.WaitChild, []string{"do_wait", "kernel_wait", "wait_for_vfork"}},
	{recorder.WaitPipe, []string{"pipe_", "anon_pipe_", "fifo_", "wait_for_partner"}},
	{recorder.WaitPoll, []string{"ep_poll", "do_epoll_wait", "do_poll", "do_sys_poll", "do_select", "poll_schedule_timeout", "io_cqring_wait"}},
	{recorder.WaitNetwork, []string{"sk_", "sock_", "tcp_", "udp", "inet", "unix_", "__skb_wait", "netlink_", "vsock_"}},
	{recorder.WaitLock, []string{
		"futex_", "__futex_", "do_futex", "rwsem_", "__mutex_lock", "mutex_lock", "rt_mutex_", "locks_", "flock_", "fcntl_setlk",
		"do_semtimedop", "__do_semtimedop",
	}},
}

// A clue is an index in clues, or noClue.
type clue int

var noClue = clue(len(clues))

func clueOf(function string) clue {
	for i, c := range clues {
		if hasAnyPrefix(function, c.prefixes...) {
			return clue(i)
		}
	}
	return noClue
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// A call is the system call in which a thread waits. Its number is negative outside any.
type call struct {
	number int
	args   [2]uint64
}

var (
	sysRead, sysWrite, sysReadv, sysWritev   = numberOf("read"), numberOf("write"), numberOf("readv"), numberOf("writev")
	sysPoll, sysPpoll, sysSelect, sysPselect = numberOf("poll"), numberOf("ppoll"), numberOf("select"), numberOf("pselect6")
	sysRestart                               = numberOf("restart_syscall")
)

// numberOf gives a call that this processor lacks a number that no thread is in.
func numberOf(name string) int {
	if number, ok := syscalls.Numbers()[name]; ok {
		return number
	}
	return math.MaxInt
}

// callReasons serve where the kernel's functions have no names, or only one is shown.
var callReasons = func() map[int]recorder.WaitReason {
	reasons := map[int]recorder.WaitReason{}
	for reason, names := range map[recorder.WaitReason]string{
		recorder.WaitLock:    "semop flock futex semtimedop futex_waitv futex_wait",
		recorder.WaitSleep:   "pause nanosleep rt_sigtimedwait rt_sigsuspend clock_nanosleep",
		recorder.WaitDisk:    "msync fsync fdatasync sync io_getevents sync_file_range syncfs",
		recorder.WaitNetwork: "connect accept sendto recvfrom sendmsg recvmsg accept4 recvmmsg sendmmsg",
		recorder.WaitPoll:    "poll select pselect6 ppoll epoll_wait epoll_pwait epoll_pwait2",
		recorder.WaitChild:   "vfork wait4 waitid",
	} {
		for name := range strings.FieldsSeq(names) {
			reasons[numberOf(name)] = reason
		}
	}
	return reasons
}()

// watchesNothing tells a sleep by select or poll, such as Python's before 3.11.
func (c call) watchesNothing() bool {
	switch c.number {
	case sysSelect, sysPselect:
		return uint32(c.args[0]) == 0
	case sysPoll, sysPpoll:
		return uint32(c.args[1]) == 0
	}
	return false
}

// reasonOf says why a thread is blocked, given the best clue in its kernel stack.
func reasonOf(best clue, c call, frames []recorder.Frame) recorder.WaitReason {
	reason := callReasons[c.number]
	switch {
	case best != noClue:
		reason = clues[best].reason
	case c.number < 0:
		reason = recorder.WaitPageFault
	}
	switch reason {
	case recorder.WaitStopped, recorder.WaitPageFault, recorder.WaitDisk:
		return reason
	}
	switch {
	case inGPUDriver(frames):
		return recorder.WaitGPU
	case c.watchesNothing():
		return recorder.WaitSleep
	}
	return reason
}

// inGPUDriver reports whether the program has called into a GPU's driver. The driver's own threads, which mostly
// wait, have only the C library beneath it.
func inGPUDriver(frames []recorder.Frame) bool {
	inside := false
	var last *recorder.Module
	for _, f := range frames {
		if f.Module == last || f.Module == nil {
			continue
		}
		last = f.Module
		switch file := path.Base(last.Path); {
		case hasAnyPrefix(file, "libcuda.so", "libamdhip64.so", "libhsa-runtime64.so", "libze_intel_gpu.so"):
			inside = true
		case inside && !hasAnyPrefix(file, "libc.so", "libc-", "libpthread", "ld-musl"):
			return true
		}
	}
	return false
}

// Traits are what the functions on a waker's kernel stack show.
type traits uint8

const (
	inInterrupt traits = 1 << iota
	byTimer
	byDisk
	bySocket
	byPipe
)

func traitsOf(function string) traits {
	switch {
	case hasAnyPrefix(function, "asm_sysvec_", "asm_common_interrupt", "common_interrupt", "sysvec_", "fred_extint", "el0_interrupt", "el1_interrupt"): //nolint:misspell // a kernel function
		return inInterrupt
	case hasAnyPrefix(function, "hrtimer_wakeup", "process_timeout", "timerfd_tmrproc"):
		return byTimer
	case hasAnyPrefix(function, "blk_", "bio_endio"):
		return byDisk
	case hasAnyPrefix(function, "sock_def_", "sk_stream_write_space", "tcp_", "unix_", "net_rx_action"):
		return bySocket
	case hasAnyPrefix(function, "pipe_", "anon_pipe_"):
		return byPipe
	}
	return 0
}

// wake settles who woke a wait, and what a wait for several files was for. running is the thread that was on the waker's CPU.
func (t traits) wake(reason recorder.WaitReason, running recorder.Actor) (recorder.WaitReason, recorder.Actor) {
	switch {
	case t&byTimer != 0 && reason == recorder.WaitSleep:
		return reason, recorder.Actor{}
	case t&byTimer != 0:
		return reason, recorder.Actor{Name: "timer"}
	case reason != recorder.WaitPoll && reason != recorder.WaitOther:
	case t&bySocket != 0:
		reason = recorder.WaitNetwork
	case t&byPipe != 0:
		reason = recorder.WaitPipe
	case t&byDisk != 0:
		reason = recorder.WaitDisk
	}
	switch {
	case t&inInterrupt == 0 && running != recorder.Actor{}:
		return reason, running
	case t&byDisk != 0:
		return reason, recorder.Actor{Name: "disk interrupt"}
	case t&bySocket != 0:
		return reason, recorder.Actor{Name: "network interrupt"}
	}
	return reason, recorder.Actor{Name: "interrupt"}
}

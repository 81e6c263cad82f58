package sched

import (
	"strings"

	"xtop/recorder"
)

// namedReasons serve a stack that has no kernel frames. They are by FreeBSD's wait channels, of which it shows eight
// characters, and then by the functions of C libraries and of Go's runtime that enter the kernel.
var namedReasons = func() map[string]recorder.WaitReason {
	reasons := map[string]recorder.WaitReason{}
	for reason, names := range map[recorder.WaitReason]string{
		recorder.WaitSleep: "nanslp pause sigsusp sigwait  nanosleep clock_nanosleep semwait_signal mach_wait_until sigsuspend usleep",
		recorder.WaitLock: "uwait umtxn umtxpi umtxpp ucond usem urdlck uwrlck lockf semwait  umtx_op umtx_op_err psynch_cvwait " +
			"psynch_mutexwait psynch_rw_rdlock psynch_rw_wrlock ulock_wait ulock_wait2 semaphore_wait_trap semaphore_timedwait_trap flock",
		recorder.WaitPoll:      "select kqread  poll ppoll pselect kevent kevent64 kevent_qos kevent_id workq_kernreturn",
		recorder.WaitPipe:      "piperd pipewr pipdwt pipbww fifoor fifoow",
		recorder.WaitNetwork:   "sbwait accept connec  accept4 connect recvfrom recvmsg sendto sendmsg",
		recorder.WaitChild:     "wait ppwait  wait4 wait6 waitid",
		recorder.WaitDisk:      "biord biowr getblk wdrain physrd physwr zio->io_  fsync msync",
		recorder.WaitPageFault: "pfault swread vnread",
	} {
		for name := range strings.FieldsSeq(names) {
			reasons[name] = reason
		}
	}
	return reasons
}()

func reasonOfName(name string) recorder.WaitReason {
	name = strings.TrimLeft(strings.TrimPrefix(name, "runtime."), "_")
	return namedReasons[strings.TrimSuffix(strings.TrimPrefix(name, "sys_"), "_nocancel")]
}

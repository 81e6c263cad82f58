// Package ticks interrupts a job's running threads at a steady rate, so that they settle their debts where no hook is.
//
// A thread's own CPU clock raises SIGURG, and only while it runs in user code, so no system call is interrupted. The
// clocks are xtop's descriptors and end with it. Where the handler is gone, as after exec, SIGURG is ignored.
package ticks

//go:generate sh -c "clang-19 --sysroot=${XTOP_SYSROOT} -O2 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -fno-ident -shared -nostdlib -fuse-ld=lld-19 -Wl,-z,now,-z,nodelete,-z,defs,--build-id,-s src/ticks.c -lc -o ticks_linux_amd64.so"
//go:generate llvm-objcopy-19 --remove-section=.comment ticks_linux_amd64.so
//go:generate chmod 644 ticks_linux_amd64.so

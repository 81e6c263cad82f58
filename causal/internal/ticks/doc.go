// Package ticks interrupts a job's running threads at a steady rate, so that they settle their debts where no hook is.
//
// A thread's own CPU clock raises SIGURG, and only while it runs in user code, so no system call is interrupted. The
// clocks are xtop's descriptors and end with it. The ledger's hooks have them stopped before the program blocks the
// signal or sets a handler of its own.
package ticks

//go:generate ../../../.ci/library.sh ticks -nostdlib -Wl,-z,defs,-s src/ticks.c -lc

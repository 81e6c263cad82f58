// Package heat measures which of a job's memory is in use. At each interval it has the kernel mark pages as old, and
// then asks which of them the processor has marked as accessed again.
package heat

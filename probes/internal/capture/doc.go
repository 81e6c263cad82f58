// Package capture is what the kernel probes share: the table of the job's processes (job.h), the copying of a thread's
// stacks (capture.h), and the loader and reader for objects that include them.
package capture

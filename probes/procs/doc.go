// Package procs follows the membership of a job: it describes its processes, reports their ranks and exits, and reads
// the CPU and memory that the job and xtop use. Threads are named by the CPU sampler, which sees even the briefest.
package procs

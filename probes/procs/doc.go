// Package procs follows the membership of a job: it names its processes and threads, reports their ranks and exits,
// and reads the CPU and memory that the job and xtop use.
package procs

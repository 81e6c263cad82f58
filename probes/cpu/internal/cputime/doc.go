// Package cputime reads the kernel's count of a job's CPU time: which threads use it, at a cost that does not grow
// with idle threads, and how much there is in all.
package cputime

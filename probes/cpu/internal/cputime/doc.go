// Package cputime finds which threads of a process use CPU time, at a cost that does not grow with idle threads.
package cputime

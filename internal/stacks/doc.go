// Package stacks turns what a collector captures of a thread into a recorder.Stack. It follows each process's
// mappings, keeps their files open, and joins native, kernel and Python frames.
package stacks

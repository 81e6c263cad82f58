// Package launch starts a command so that it can be profiled from its first instruction.
//
// The new process is at first a copy of xtop, with the command's name and arguments, that waits on a socket. Once
// collectors have attached to its pid it is released, and becomes the command by exec.
package launch

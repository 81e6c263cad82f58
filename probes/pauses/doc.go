// Package pauses finds what holds up all the threads of a Python process: garbage collections, and threads that keep
// the GIL while others wait. It polls the interpreter's memory, and so needs neither root, symbols nor a hook.
package pauses

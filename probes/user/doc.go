// Package user runs a user's eBPF object on a job: it hooks the programs where their sections or the user say, passes
// on what they put out, and follows changes to the file.
package user

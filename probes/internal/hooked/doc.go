// Package hooked holds what the probes on engine hooks share: whole stacks, the job's processes as its programs number
// them, and advice on a name that was not found.
package hooked

// Package hooked holds what the probes on engine hooks share: whole stacks, the job's processes as its programs number
// them, and advice on a name that was not found.
package hooked

// Reasons for losses.
const (
	LostUnrun   = "hooks could not run, as inside too many others"
	LostInLapse = "the hooks missed hits for a while: xtop stood still, or the job started programs faster than it could hook them"
)

// Package hooked holds what the probes on engine hooks share: whole stacks, the job's processes as its programs number
// them, and advice on a name that was not found.
package hooked

// Reasons for losses.
const (
	LostUnrun   = "hooks could not run, as inside too many others"
	LostInLapse = "xtop stood still for over a second, and the hooks missed all hits meanwhile"
)

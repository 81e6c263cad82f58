//go:build darwin || freebsd

package dump

import "xtop/internal/target"

func (t *reading) readKernel() { t.waitChannel = t.stat.WaitChannel }

// readWaiting learns nothing: the kernel shows the registers only of a thread that has been stopped.
func (t *reading) readWaiting() (b target.Blocked, inTransfer bool) { return b, false }

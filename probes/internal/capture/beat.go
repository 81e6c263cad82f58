package capture

import (
	"time"

	"xtop/internal/beat"
	"xtop/recorder"
)

// readInterval is how long samples wait in the ring, unless it fills or their program is young.
const readInterval = 200 * time.Millisecond

// NextRead returns when streams are next read. All take the same instants, since waking xtop costs more than a read.
func NextRead(now recorder.Time) recorder.Time {
	return beat.Past(now.Add(readInterval/10), readInterval)
}

package recorder

import "time"

var began = time.Now()

// Now reads the clock that all events use.
func Now() Time { return Time(time.Since(began)) }

package target

// StopsInterrupt reports whether a stop can make a call that waits, such as poll or nanosleep, fail with EINTR.
func StopsInterrupt() bool { return false }

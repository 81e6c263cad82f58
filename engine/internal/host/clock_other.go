//go:build !linux || !amd64

package host

// Clock returns 0. On arm64, Go's signal handler cannot find its goroutine in a vDSO call that Go did not make.
func Clock() uint64 { return 0 }

// ClockOffset returns 0.
func ClockOffset() uint64 { return 0 }

// Package perfevent holds what the sources that use the kernel's perf events share.
package perfevent

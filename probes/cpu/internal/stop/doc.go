// Package stop samples by briefly stopping running threads, where the kernel offers nothing better.
package stop

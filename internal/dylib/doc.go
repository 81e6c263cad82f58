// Package dylib calls macOS's libraries without cgo. No file that is built for Linux may import purego, which would make
// the release depend on the C library.
package dylib

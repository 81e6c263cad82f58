//go:build linux && !amd64

package pycalls

var image []byte // no library can be loaded here

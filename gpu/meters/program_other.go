//go:build !linux

package meters

func serve() {}

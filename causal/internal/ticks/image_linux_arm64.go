package ticks

import _ "embed" // for the handler

//go:embed ticks_linux_arm64.so
var image []byte

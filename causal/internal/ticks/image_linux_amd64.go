package ticks

import _ "embed" // for the handler

//go:embed ticks_linux_amd64.so
var image []byte

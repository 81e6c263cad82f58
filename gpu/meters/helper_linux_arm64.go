//go:build !cgo && embedhelper

package meters

import _ "embed"

//go:embed nvml-helper.arm64
var helperImage []byte

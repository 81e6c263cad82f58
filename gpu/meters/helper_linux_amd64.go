//go:build !cgo && embedhelper

package meters

import _ "embed"

//go:embed nvml-helper.amd64
var helperImage []byte

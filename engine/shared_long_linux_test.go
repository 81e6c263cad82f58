//go:build long && (amd64 || arm64)

package engine

import "testing"

func TestLongMapsOutliveKilledProcesses(t *testing.T) { killInsideOperations(t, 40) }

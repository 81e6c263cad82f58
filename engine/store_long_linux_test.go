//go:build long && (amd64 || arm64)

package engine

import "testing"

func TestLongStoresSurviveKills(t *testing.T) { killStores(t, 50) }

package host

import (
	"encoding/hex"
	"testing"
)

func TestThisKernelsClockIsUsed(t *testing.T) {
	if vdsoBase() != 0 && Clock() == 0 {
		t.Error("the vDSO's clock_gettime is not found, or not trusted")
	}
}

func TestVectorCodeIsFound(t *testing.T) {
	for name, c := range map[string]struct {
		code string
		want bool
	}{
		"endbr64, rdtscp, lfence, ret": {"f30f1efa0f01f90faee8c3", true},
		"a pxor that is not reached":   {"eb04660fefc0c3", true},
		"a pxor behind a branch":       {"7401c3660fefc0c3", false},
		"a movups in a callee":         {"e801000000c30f1106c3", false},
		"vzeroupper":                   {"c5f877c3", false},
		"fld1":                         {"d9e8c3", false},
		"an indirect jump":             {"ffe0", false},
		"no end":                       {"90", false},
	} {
		code, _ := hex.DecodeString(c.code)
		if got := keepsToGeneralRegisters(code, 0); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

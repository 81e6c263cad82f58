package hooked

import "testing"

func TestNearNames(t *testing.T) {
	for _, c := range []struct {
		name, candidate string
		near            bool
	}{
		{"mallco", "malloc", true}, {"maloc", "malloc", true}, {"Malloc", "malloc", true}, {"handle", "main.(*server).handle", true},
		{"parse", "json::parse<a::b>", true}, {"Launch", "cuLaunchKernel", true}, {"free", "open", false}, {"f", "fopen", false},
	} {
		if _, near := distance(c.name, c.candidate); near != c.near {
			t.Errorf("%s is near %s: %t", c.name, c.candidate, near)
		}
	}
}

package search

import "testing"

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"gemm|conv", "cutlass_GEMM", true},
		{"Gemm", "cutlass_gemm", false},
		{`a\Wb`, "A:B", true},
		{"operator(", "less::Operator()", true},
		{"!torch", "torch::add", false},
		{"!torch", "main", true},
		{"!", "main", false},
		{"", "main", false},
	} {
		if got := Compile(c.pattern).Matches(c.name); got != c.want {
			t.Errorf("%q matches %q: %v, want %v", c.pattern, c.name, got, c.want)
		}
	}
	if p := Exactly("a.b"); !p.Matches("a.b") || p.Matches("A.b") || p.Matches("a_b") || p.Matches("a.bc") {
		t.Errorf("%s does not match exactly a.b", p.Text)
	}
}

func FuzzCompile(f *testing.F) {
	f.Add("(a\xff[")
	f.Fuzz(func(t *testing.T, text string) {
		if p := Compile(text); p.Active() == (text == "" || text == "!") {
			t.Errorf("Compile(%q).Active() = %v", text, p.Active())
		}
	})
}

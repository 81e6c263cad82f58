package command

import (
	"math/rand"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"testing/quick"
)

func TestEveryCommandCanBeSent(t *testing.T) {
	sources, _ := filepath.Glob("*.go")
	declaration, declared := regexp.MustCompile(`(?m)^func \((\w+)\) isCommand`), 0
	for _, path := range sources {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range declaration.FindAllStringSubmatch(string(source), -1) {
			declared++
			if !slices.ContainsFunc(all, func(c Command) bool { return reflect.TypeOf(c).Name() == match[1] }) {
				t.Errorf("add %s{} to the list in encode.go, or it cannot cross ssh", match[1])
			}
		}
	}
	if declared < len(all) {
		t.Errorf("found %d commands in the sources, of %d", declared, len(all))
	}

	random := rand.New(rand.NewSource(1))
	for _, c := range all {
		value, _ := quick.Value(reflect.TypeOf(c), random)
		encoded, err := Encode(value.Interface().(Command))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := encoded.Decode(); err != nil || !reflect.DeepEqual(got, value.Interface()) {
			t.Errorf("%#v arrives as %#v, %v", value.Interface(), got, err)
		}
	}
}

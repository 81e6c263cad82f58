package symbols

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"xtop/internal/elffile"
	"xtop/internal/testenv"
)

// spell gives a variable relative to the symbol that it starts from.
func spell(v Variable, base uint64) string {
	text := fmt.Sprintf("+%d%v %d:", v.Addr-base, v.Behind, v.Size)
	for _, n := range v.Numbers {
		text += fmt.Sprintf(" %s@%d=%c%d", n.Path, n.Offset, n.Kind[0], 8*n.Size)
	}
	return text
}

func expectVariables(t *testing.T, path string, wants map[string]string) {
	t.Helper()
	find := Variables(openELF(t, path), Options{Path: path})
	for expression, want := range wants {
		root, _ := find(strings.FieldsFunc(expression, func(r rune) bool { return r == '.' || r == '[' })[0])
		v, err := find(expression)
		if got := spell(v, root.Addr); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s is %s, %v; want %s", expression, got, err, want)
		}
	}
}

func TestVariablesOfC(t *testing.T) {
	t.Parallel()
	for _, build := range [][]string{{"gcc", "-gdwarf-2"}, {"clang-19", "-gdwarf-5"}} {
		expectVariables(t, testenv.Compile(t, build[0], "watch/variables.c", build[1], "-pthread"), map[string]string{
			"counter":             "+0[] 8: @0=s64",
			"spare[7]":            "+56[] 8: @0=s64",
			"stats.port":          "+2[] 2: @0=u16",
			"stats.ratio":         "+4[] 4: @0=f32",
			"stats.tokens":        "+28[] 4: @0=s32",
			"stats.grid[1]":       "+38[] 6: [0]@0=s16 [1]@2=s16 [2]@4=s16",
			"stats.grid[1][2]":    "+42[] 2: @0=s16",
			"stats.queue->length": "+48[12] 4: @0=s32",
			"stats.queue[2]":      "+48[32] 16: .length@12=s32",
			"spare[8]":            "spare has 8 elements",
			"stats.flag":          "bit field",
			"stats.lod":           "Its fields are: small, port, ratio, load,",
			"counter.x":           "not a struct",
			"stats[0]":            "not an array",
			"stats..":             "cannot read",
			"own":                 "thread-local",
			"often":               "no such variable",
		})
	}
}

func TestVariablesOfCPlusPlusAndWithoutTypes(t *testing.T) {
	t.Parallel()
	path := testenv.Compile(t, "g++", "watch/kinds.cpp", "-g", "-shared", "-fPIC")
	expectVariables(t, path, map[string]string{
		"server::cache.first":      "+0[] 8: @0=s64",
		"server::cache.used":       "+8[] 4: @0=u32",
		"server::cache.state":      "+12[] 1: @0=u8",
		"server::Cache::instances": "+0[] 4: @0=s32",
		"next::calls":              "+0[] 4: @0=s32",
	})
	run(t, "strip", path)
	expectVariables(t, path, map[string]string{
		"server::Cache::instances": "+0[] 4: @0=s32",
		"server::cache":            "+0[] 16:",
		"server::cache.used":       "the type of server::cache is not known",
	})
}

func askForVariables(t *testing.T, image []byte, expression string) {
	if file, err := elffile.New(bytes.NewReader(image)); err == nil {
		if v, _ := Variables(file, Options{})(expression); len(v.Numbers) > maxNumbers {
			t.Errorf("%s has %d numbers", expression, len(v.Numbers))
		}
	}
}

func FuzzVariables(f *testing.F) {
	path := testenv.Compile(f, "gcc", "watch/variables.c", "-g", "-pthread")
	intact, err := os.ReadFile(path)
	if err != nil {
		f.Fatal(err)
	}
	info, random := openELF(f, path).Section(".debug_info"), rand.New(rand.NewPCG(1, 2))
	for i := range 100 {
		f.Add(random.Uint64(), byte(random.Uint32()), random.Uint64(), byte(0), []string{"stats", "stats.queue->name[3]"}[i%2])
	}
	f.Fuzz(func(t *testing.T, at uint64, first byte, again uint64, second byte, expression string) {
		image := bytes.Clone(intact)
		image[info.Offset+at%info.Size], image[info.Offset+again%info.Size] = first, second
		askForVariables(t, image, expression)
	})
}

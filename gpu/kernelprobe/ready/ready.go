// Package ready holds the ready-made GPU probes, built, since a GPU node seldom has clang. Their sources are examples too.
package ready

import (
	"embed"
	"strings"

	"xtop/internal/fault"
)

//go:generate ./build.sh

// Prefix starts what stands for a probe's path on the command line, as in gpu:memory.
const Prefix = "gpu:"

const suffix = ".bpf.o"

//go:embed *.bpf.o
var objects embed.FS

// Names returns the probes' names, each with Prefix.
func Names() (names []string) {
	files, _ := objects.ReadDir(".") // it is embedded
	for _, f := range files {
		names = append(names, Prefix+strings.TrimSuffix(f.Name(), suffix))
	}
	return names
}

// Object returns the probe with one of Names.
func Object(name string) ([]byte, error) {
	data, err := objects.ReadFile(strings.TrimPrefix(name, Prefix) + suffix)
	if err != nil {
		return nil, fault.New("There are: "+strings.Join(Names(), ", "), "no ready-made probe is called %s", name)
	}
	return data, nil
}

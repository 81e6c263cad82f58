package user

import (
	"io"
	"os"
	"strings"

	"xtop/engine"
	"xtop/internal/fault"
)

// ReadObject reads the file of an object, and gives its variables their settings.
func ReadObject(path string, settings []string) (object *engine.Object, data []byte, err error) {
	const remedy = "Give an object from: clang -O2 -g --target=bpf -c FILE.c"
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, fault.New(remedy, "%w", err)
	}
	defer f.Close()
	if data, err = io.ReadAll(io.LimitReader(f, engine.MaxObjectSize+1)); err != nil {
		return nil, nil, fault.New(remedy, "%w", err)
	}
	if object, err = engine.LoadObject(data); err != nil {
		return nil, nil, fault.New(remedy, "cannot load %s: %w", path, err)
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if err := object.Set(name, value); err != nil {
			return nil, nil, err
		}
	}
	return object, data, nil
}

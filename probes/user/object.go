package user

import (
	"io"
	"os"
	"strings"

	"xtop/engine"
	"xtop/gpu/kernelprobe/ready"
	"xtop/internal/fault"
)

const objectRemedy = "Give an object from: clang -O2 -g --target=bpf -c FILE.c"

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil && strings.HasPrefix(path, ready.Prefix) {
		return ready.Object(path)
	} else if err != nil {
		return nil, fault.New(objectRemedy, "%w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, engine.MaxObjectSize+1))
	if err != nil {
		return nil, fault.New(objectRemedy, "%w", err)
	}
	return data, nil
}

// ReadObject reads the file of an object, or a ready-made one, and gives its variables their settings.
func ReadObject(path string, settings []string) (object *engine.Object, data []byte, err error) {
	if data, err = readFile(path); err != nil {
		return nil, nil, err
	}
	if object, err = engine.LoadObject(data); err != nil {
		return nil, nil, fault.New(objectRemedy, "cannot load %s: %w", path, err)
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if err := object.Set(name, value); err != nil {
			return nil, nil, err
		}
	}
	return object, data, nil
}

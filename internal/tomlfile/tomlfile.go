// Package tomlfile reads the small TOML files that people write by hand, and places every error at its line.
package tomlfile

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"xtop/internal/fault"
)

const (
	maxSize = 64 << 10
	// maxNesting bounds the dots and brackets of a file, because the parser's cost is quadratic in their depth.
	maxNesting = 2000
)

// pasted undoes what editors and web pages leave in a file: other line ends, and spaces that do not break.
var pasted = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")

// Read returns the bytes of a file of at most 64 KiB.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if errors.Is(err, syscall.EISDIR) {
		return nil, fault.New("Give the path of a TOML file.", "%s is a directory", path)
	}
	if len(data) > maxSize {
		return nil, fault.New("Check that it is the file you meant.", "%s is larger than %d KiB", path, maxSize>>10)
	}
	return data, err
}

// Walk calls visit for each value of a file, in the order of their dotted keys. Errors, visit's too, come back
// with name and the line in front. A byte order mark selects UTF-8 or UTF-16.
func Walk(name string, data []byte, visit func(key string, value any) error) error {
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return fault.New("Save it as UTF-8.", "%s: %w", name, err)
	}
	text := pasted.Replace(string(data))
	if strings.Count(text, ".")+strings.Count(text, "[")+strings.Count(text, "{") > maxNesting {
		return fault.New("Check that it is the file you meant.", "%s has more than %d dots and brackets", name, maxNesting)
	}
	var top map[string]toml.Primitive
	meta, err := toml.Decode(text, &top)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return fault.New(`Write each line as key = "value", in straight quotes.`, "%s:%d: %s", name, syntax.Position.Line, syntax.Message)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	w := walker{name: name, meta: &meta, visit: visit}
	return w.table(nil, top)
}

type walker struct {
	name  string
	meta  *toml.MetaData
	visit func(key string, value any) error
}

func (w *walker) table(path []string, table map[string]toml.Primitive) error {
	for _, key := range slices.Sorted(maps.Keys(table)) {
		if err := w.value(append(path, key), table[key]); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) value(path []string, raw toml.Primitive) error {
	var value any
	if err := w.meta.PrimitiveDecode(raw, &value); err != nil {
		return fmt.Errorf("%s: %w", w.name, err)
	}
	if _, nested := value.(map[string]any); nested {
		var table map[string]toml.Primitive
		if err := w.meta.PrimitiveDecode(raw, &table); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		return w.table(path, table)
	}
	err := w.visit(strings.Join(path, "."), value)
	if err == nil {
		return nil
	}
	located, _ := errors.AsType[toml.ParseError](w.meta.PrimitiveDecode(raw, &refusal{}))
	return fmt.Errorf("%s:%d: %w", w.name, located.Position.Line, err)
}

// refusal fails to decode anything: the parser tells a value's line only in an error.
type refusal struct{}

func (*refusal) UnmarshalTOML(any) error { return errors.ErrUnsupported }

// List returns the elements of an array, or any other value as a list of one.
func List(value any) []any {
	if list, ok := value.([]any); ok {
		return list
	}
	return []any{value}
}

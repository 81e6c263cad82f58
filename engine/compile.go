package engine

import (
	"cmp"
	"fmt"

	"xtop/engine/internal/aot"
	"xtop/engine/internal/object"
)

// MaxSlots is the most that CompileOptions.Slots may be.
const MaxSlots = 1 << 12

// CompileOptions say what an object is compiled for.
type CompileOptions struct {
	Arch  string // amd64 or arm64
	Name  string // starts every name in C
	Slots int    // the most runs at once that use per-CPU maps, or 128 for 0
}

// Compile verifies all the programs, and returns a relocatable ELF file of them and their maps, with its C header.
// The result depends on the variables as they are set now, and not on this machine.
func (o *Object) Compile(options CompileOptions) (file, header []byte, err error) {
	if options.Slots < 0 || options.Slots > MaxSlots {
		return nil, nil, fmt.Errorf("there cannot be %d slots", options.Slots)
	}
	portable, err := object.Load(o.loaded.File, object.Kernel{})
	if err != nil {
		return nil, nil, err
	}
	for i, m := range portable.Maps {
		if m.Name != ".kconfig" {
			copy(m.Data, o.loaded.Maps[i].Data)
		}
	}
	// Only an object that includes registers.h has this constant.
	_ = portable.Set("xtop_arm64", map[bool]string{false: "0", true: "1"}[options.Arch == "arm64"])
	return aot.Compile(portable, options.Arch, options.Name, cmp.Or(options.Slots, 128))
}

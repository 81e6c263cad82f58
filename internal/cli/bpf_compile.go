package cli

import (
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"xtop/engine"
	"xtop/internal/fault"
)

var compilers = map[string]func(*engine.Object) ([]byte, error){"ptx": compileToPTX}

func bpfCompileCommand() *cobra.Command {
	var target string
	var settings []string
	var out outputFlags
	targets := slices.Sorted(maps.Keys(compilers))
	cmd := &cobra.Command{
		Use:   "compile OBJECT.o --target TARGET",
		Short: "Print the code that the engine makes of an object's programs",
		Long: "compile verifies an object and writes its code. For ptx that is a module with a kernel for each GPU program, and\n" +
			"the maps in the variable xtop_maps.",
		Example: "  xtop bpf compile gpu:calls --target ptx -o calls.ptx && ptxas -arch=sm_90 calls.ptx",
		Args:    arguments(1, 1, "one object file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if target == "" {
				return usagef("compile needs --target, one of: %s", strings.Join(targets, ", "))
			}
			if err := notAnInput(out.path, args); err != nil {
				return err
			}
			object, err := loadObject(args[0], settings)
			if err != nil {
				return err
			}
			code, err := compilers[target](object)
			if err != nil {
				return err
			}
			return out.write(cmd.OutOrStdout(), func(w io.Writer) error {
				_, err := w.Write(code)
				return err
			})
		},
	}
	choiceFlag(cmd, &target, "target", "", "what the code is for", targets, nil)
	settingsFlag(cmd, &settings)
	out.addTo(cmd, "write to `FILE`, not to standard output")
	return cmd
}

func compileToPTX(object *engine.Object) ([]byte, error) {
	instance, err := object.ForGPU(engine.GPUOptions{})
	if err != nil {
		return nil, fault.New("Change its declaration", "%w", err)
	}
	for _, p := range instance.Programs() {
		if _, err := instance.Program(p.Name()); err != nil {
			return nil, fault.New("Change it, or turn that code off with --set", "%w", err)
		}
	}
	text, err := instance.PTX()
	if err != nil {
		return nil, fault.New("The name of a GPU program starts with cuda__, or its section with gpu/", "%w", err)
	}
	return []byte(text), nil
}

package cli

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"xtop/engine"
	"xtop/internal/fault"
)

var compileTargets = []string{"amd64", "arm64", "ptx"}

type compileFlags struct {
	engine.CompileOptions
	settings []string
	out      outputFlags
	header   string
}

func bpfCompileCommand() *cobra.Command {
	var f compileFlags
	cmd := &cobra.Command{
		Use:   "compile OBJECT.o --target TARGET",
		Short: "Compile an object's programs ahead of time",
		Long: "compile verifies an object and writes its code. For amd64 and arm64 that is a relocatable ELF file and a C header,\n" +
			"which a program links to run the eBPF programs and use their maps without xtop. For ptx it is a module with a kernel\n" +
			"for each GPU program, and the maps in the variable xtop_maps.",
		Example: "  xtop bpf compile limit.bpf.o --target amd64 -o limit.o && gcc server.c limit.o\n" +
			"  xtop bpf compile gpu:calls --target ptx -o calls.ptx && ptxas -arch=sm_90 calls.ptx",
		Args: arguments(1, 1, "one object file"),
		RunE: f.run,
	}
	flags := cmd.Flags()
	choiceFlag(cmd, &f.Arch, "target", "", "what the code is for", compileTargets)
	settingsFlag(cmd, &f.settings)
	f.out.addTo(cmd, "write to `FILE`, not to standard output")
	flags.StringVar(&f.header, "header", "", "write the C header to `FILE` (default: NAME.h beside -o NAME.o)")
	flags.StringVar(&f.Name, "name", "", "start the names in C with `PREFIX` (default: the object's name)")
	flags.Var(parsed(&f.Slots, "N", "128", between(1, engine.MaxSlots)), "slots", "the most runs at once that use per-CPU maps")
	return cmd
}

var notInCName = regexp.MustCompile(`^[^A-Za-z_]|[^0-9A-Za-z_]`)

func isMadeHeader(path string) bool {
	text, _ := os.ReadFile(path)
	return len(text) == 0 || bytes.HasPrefix(text, []byte("// Made by xtop bpf compile"))
}

func samePath(a, b string) bool {
	a, errA := filepath.Abs(a)
	b, errB := filepath.Abs(b)
	return errA == nil && errB == nil && a == b
}

func (f *compileFlags) check(cmd *cobra.Command, input string) error {
	switch {
	case f.Arch == "":
		return usagef("compile needs --target, one of: %s", strings.Join(compileTargets, ", "))
	case f.Arch == "ptx" && (f.header != "" || f.Name != "" || cmd.Flags().Changed("slots")):
		return usagef("--header, --name and --slots are not for --target ptx")
	case f.Arch == "ptx":
		return notAnInput(f.out.path, []string{input})
	case notInCName.MatchString(f.Name):
		return usagef("--name takes an identifier of C, not %q", f.Name)
	case f.header == "-" || f.header != "" && samePath(f.header, f.out.path):
		return usagef("--header needs a file of its own")
	case cmp.Or(f.out.path, "-") == "-" && term.IsTerminal(os.Stdout.Fd()):
		return usagef("machine code is not for a terminal: add -o FILE.o")
	}
	if stem, ok := strings.CutSuffix(f.out.path, ".o"); ok && f.header == "" {
		if f.header = stem + ".h"; isRegular(f.header) && !isMadeHeader(f.header) { // --force was not meant for it
			return fault.New("Give the header another name with --header", "%s exists, and xtop did not make it", f.header)
		}
	}
	stem, _, _ := strings.Cut(filepath.Base(input), ".")
	f.Name = cmp.Or(f.Name, notInCName.ReplaceAllString(stem, "_"), "bpf")
	return cmp.Or(notAnInput(f.out.path, []string{input}), notAnInput(f.header, []string{input}))
}

func (f *compileFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.check(cmd, args[0]); err != nil {
		return err
	}
	object, err := loadObject(args[0], f.settings)
	if err != nil {
		return err
	}
	var code, header []byte
	if f.Arch == "ptx" {
		code, err = compileToPTX(object)
	} else {
		code, header, err = object.Compile(f.CompileOptions)
	}
	if err != nil {
		return err
	}
	writeCode := func() error {
		return f.out.write(cmd.OutOrStdout(), func(w io.Writer) error {
			_, err := w.Write(code)
			return err
		})
	}
	if f.header == "" {
		return writeCode()
	}
	// If the code cannot be written, the header is taken back.
	return (&outputFlags{path: f.header, force: f.out.force}).write(nil, func(w io.Writer) error {
		if _, err := w.Write(header); err != nil {
			return err
		}
		return writeCode()
	})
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

package cli

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"xtop/engine"
	"xtop/internal/fault"
)

func bpfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bpf",
		Short: "Use the embedded eBPF engine on its own",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var names []string
			for _, sub := range cmd.Commands() {
				names = append(names, sub.Name())
			}
			return usagef("bpf takes a command: %s", strings.Join(names, " or "))
		},
	}
	cmd.AddCommand(bpfCompileCommand(), bpfExecCommand(), bpfVerifyCommand())
	return cmd
}

func bpfExecCommand() *cobra.Command {
	var backend string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "exec [MEMORY_HEX]",
		Short: "Run eBPF instructions from standard input, and print r0",
		Long: "exec reads eBPF instructions as hex on standard input, runs them with the address of the memory in r1 and its\n" +
			"length in r2, and prints r0 as hex. This is the plug-in protocol of bpf_conformance.",
		Example: "  echo b7 00 00 00 2a 00 00 00  95 00 00 00 00 00 00 00 | xtop bpf exec",
		Args:    arguments(0, 1, "one argument at most, so put quotes around memory that has spaces"),
		RunE: func(cmd *cobra.Command, args []string) error {
			memory, err := parseHex(strings.Join(args, ""))
			if err != nil {
				return usagef("the memory is not hex: %v", err)
			}
			code, err := readInstructions(cmd.InOrStdin())
			if err != nil {
				return err
			}
			r0, err := execWithin(cmd.Context(), timeout, engine.Backend(backend), code, memory)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%x\n", r0)
			return err
		},
	}
	choiceFlag(cmd, &backend, "backend", string(engine.DefaultBackend()), "what runs the program",
		[]string{string(engine.Interpreter), string(engine.JIT)})
	cmd.Flags().Var(parsed(&timeout, "DURATION", "5s", parseSpan), "timeout", "stop a program that runs for longer")
	return cmd
}

func execWithin(ctx context.Context, timeout time.Duration, backend engine.Backend, code, memory []byte) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r0, err := engine.Exec(ctx, backend, code, memory)
	switch _, mistaken := errors.AsType[*engine.ProgramError](err); {
	case err == nil:
		return r0, nil
	case mistaken:
		return 0, fault.New("Correct the program", "%w", err)
	case errors.Is(err, context.DeadlineExceeded):
		return 0, fault.New("Look for an endless loop, or raise --timeout", "the program did not exit within %v", timeout)
	}
	return 0, fault.New("Try --backend interp", "%w", err)
}

// maxHexText leaves room for two spaces after every byte of the longest program.
const maxHexText = 4 * engine.MaxCodeSize

func readInstructions(r io.Reader) ([]byte, error) {
	const remedy = "Give eBPF instructions as pairs of hex digits, such as 95 00 00 00 00 00 00 00"
	text, err := io.ReadAll(io.LimitReader(r, maxHexText+1))
	if err != nil {
		return nil, fault.New(remedy, "cannot read standard input: %w", err)
	}
	if len(text) > maxHexText {
		return nil, fault.New("Give a shorter program", "standard input is longer than %d MiB", maxHexText>>20)
	}
	code, err := parseHex(string(text))
	if err != nil {
		return nil, fault.New(remedy, "standard input is not hex: %w", err)
	}
	if len(code) == 0 {
		return nil, fault.New(remedy, "standard input is empty")
	}
	return code, nil
}

// parseHex reads pairs of hex digits, with any white space between the pairs.
func parseHex(text string) ([]byte, error) {
	var data []byte
	for word := range strings.FieldsSeq(text) {
		var err error
		data, err = hex.AppendDecode(data, []byte(word))
		if invalid, ok := errors.AsType[hex.InvalidByteError](err); ok {
			return nil, fmt.Errorf("byte %d has the character %q", len(data), []byte{byte(invalid)})
		} else if err != nil {
			return nil, fmt.Errorf("byte %d has only one digit", len(data))
		}
	}
	return data, nil
}

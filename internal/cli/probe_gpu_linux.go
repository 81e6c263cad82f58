package cli

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"xtop/gpu/kernelprobe"
)

func addGPUFlags(cmd *cobra.Command, o *kernelprobe.Options) {
	threads := os.Getenv("BPFTIME_MAP_GPU_THREAD_COUNT")
	if _, err := parseGPUCount(threads); err != nil {
		threads = ""
	}
	flags := cmd.Flags()
	flags.Var(parsed(&o.Kernels, "REGEXP", "", regexp.Compile), "in", "put GPU programs that name no kernel only in the kernels that match")
	flags.Var(parsed(&o.Threads, "N", cmp.Or(threads, "1024"), parseGPUCount), "gpu-threads", "threads that have values in a per-thread GPU map")
	flags.Var(parsed(&o.Warps, "N", "65536", parseGPUCount), "gpu-warps", "warps that have values in a per-warp GPU map")
	flags.Var(parsed(&o.Grid, "X[,Y[,Z]]", "1", parseDimensions), "grid", "blocks of a GPU program that is a kernel of its own")
	flags.Var(parsed(&o.Block, "X[,Y[,Z]]", "1", parseDimensions), "block", "threads in each of those blocks")
	flags.Var(parsed(&o.Repeat, "N", "1", parseGPUCount), "repeat", "launches of that kernel")
}

func parseGPUCount(text string) (int, error) {
	const most = 1 << 30
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("it takes a number from 1 to %d", most)
	}
	return n, nil
}

func parseDimensions(text string) (sizes [3]int, err error) {
	for i, part := range strings.SplitN(text, ",", len(sizes)) {
		if sizes[i], err = parseGPUCount(part); err != nil {
			return sizes, fmt.Errorf("%w, or two or three with commas between them", err)
		}
	}
	return sizes, nil
}

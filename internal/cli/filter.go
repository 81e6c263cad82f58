package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder/convert"
	"xtop/recorder/query"
)

// filterFlags narrow what is read from recordings.
type filterFlags struct {
	query.Filter
	from, to time.Duration
	reading  convert.OpenOptions
}

func (f *filterFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(parsed(&f.from, "T", "", format.ParseClock), "from", "start this far into the recording: 90, 1m30s or 1:30")
	flags.Var(parsed(&f.to, "T", "", parseSpan), "to", "end this far into the recording")
	flags.Var(list(&f.PIDs, between(1, math.MaxInt32)), "pid", "only these processes")
	flags.Var(list(&f.Ranks, between(0, math.MaxInt32)), "rank", "only these ranks, with their workers")
	flags.Var(list(&f.TIDs, between(1, math.MaxInt32)), "tid", "only these threads")
	gpuFlag(cmd, &f.GPUs)
	flags.StringVar(&f.reading.Measure, "measure", "", "the `NAME` of the sample type or event to read from another tool's file")
	flags.BoolVar(&f.reading.SkipBadLines, "skip-bad-lines", false, "leave out the lines of another tool's file that cannot be read")
}

func gpuFlag(cmd *cobra.Command, into *[]int) {
	cmd.Flags().Var(list(into, between(0, math.MaxInt32)), "gpu", "only these GPUs, as nvidia-smi numbers them")
}

// open reads the recordings, and refuses a filter that names something they do not hold.
func (f *filterFlags) open(paths []string) (*query.Session, query.Filter, error) {
	if f.to != 0 && f.to <= f.from {
		return nil, query.Filter{}, usagef("--to must come after --from")
	}
	if i := slices.Index(paths, "-"); i >= 0 && slices.Contains(paths[i+1:], "-") {
		return nil, query.Filter{}, usagef("standard input can be read only once")
	}
	paths, err := expandDirs(paths)
	if err != nil {
		return nil, query.Filter{}, err
	}
	s, err := convert.Open(f.reading, paths...)
	if err != nil {
		return nil, query.Filter{}, err
	}
	filter, err := f.resolve(s.Overview())
	if err != nil {
		_ = s.Close() // it was only read
		return nil, query.Filter{}, err
	}
	return s, filter, nil
}

func (f *filterFlags) resolve(o query.Overview) (query.Filter, error) {
	filter := f.Filter
	if o.Import.Untimed && f.from+f.to > 0 {
		return filter, fault.New("Leave out the range", "this %s file does not say when its samples were taken", o.Import.Format)
	}
	if f.from > 0 {
		if f.from >= o.Duration() {
			return filter, fault.New("Give an earlier --from", "the recording is only %s long", format.Duration(o.Duration()))
		}
		filter.From = o.Start.Add(f.from)
	}
	if f.to > 0 && f.to < o.Duration() {
		filter.To = o.Start.Add(f.to)
	}
	var ranks, gpus []int
	for _, p := range o.Processes {
		if p.Rank >= 0 {
			ranks = append(ranks, p.Rank)
		}
	}
	for _, gpu := range o.GPUs {
		gpus = append(gpus, gpu.Index)
	}
	return filter, cmp.Or(allPresent("rank", f.Ranks, ranks), allPresent("GPU", f.GPUs, gpus))
}

func allPresent(noun string, asked, present []int) error {
	slices.Sort(present)
	present = slices.Compact(present)
	for _, n := range asked {
		if slices.Contains(present, n) {
			continue
		}
		if len(present) == 0 {
			return fault.New("Leave out --"+strings.ToLower(noun), "the recording has no %ss", noun)
		}
		return fault.New("It has "+someOf(present), "the recording has no %s %d", noun, n)
	}
	return nil
}

// someOf lists as many numbers as fit in a line of a message.
func someOf(numbers []int) string {
	const most = 8
	var texts []string
	for _, n := range numbers[:min(len(numbers), most)] {
		texts = append(texts, strconv.Itoa(n))
	}
	text := strings.Join(texts, ", ")
	if len(numbers) > most {
		text += fmt.Sprintf(" and %d more", len(numbers)-most)
	}
	return text
}

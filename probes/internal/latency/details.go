package latency

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"xtop/recorder"
)

// A job may touch millions of files, so most share a row: that of their folder, or of all others.
const (
	rowsPerOperation = 8   // in an interval, of objects and again of folders
	leastShare       = 100 // an object with less than one in this many of the time and of the cases has no row
	filesPerFolder   = 32
	maxDetails       = 4096
	detailsLast      = 10 * time.Minute
)

// A weight is what ranks an object among those of an operation.
type weight struct {
	total time.Duration
	count int64
}

func (w weight) plus(v weight) weight { return weight{w.total + v.total, w.count + v.count} }

func (w weight) compare(v weight) int {
	return cmp.Or(cmp.Compare(w.total, v.total), cmp.Compare(w.count, v.count))
}

// details bounds the number of different details in a recording.
type details struct {
	since    recorder.Time
	used     map[string]bool
	files    map[string]bool
	inFolder map[string]int
}

func (d *details) renew(now recorder.Time) {
	if d.used == nil || now.Sub(d.since) > detailsLast {
		*d = details{since: now, used: map[string]bool{}, files: map[string]bool{}, inFolder: map[string]int{}}
	}
}

// fold returns the name under which each object of one operation is shown.
func (d *details) fold(objects map[string]weight) map[string]string {
	shown, folders := map[string]string{}, map[string]weight{}
	var all weight
	for _, w := range objects {
		all = all.plus(w)
	}
	rows := 0
	for _, name := range heaviestFirst(objects) {
		w := objects[name]
		matters := w.total*leastShare > all.total || w.count*leastShare > all.count
		// Only its name tells a private key from the public one beside it.
		if name == "" || isDevice(name) || (matters && rows < rowsPerOperation || path.Base(path.Dir(name)) == ".ssh") && d.admitFile(name) {
			shown[name] = name
			rows++
		} else {
			folders[folderOf(name)] = folders[folderOf(name)].plus(w)
		}
	}
	kept := heaviestFirst(folders)
	kept = kept[:min(len(kept), rowsPerOperation)]
	for name := range objects {
		if _, ok := shown[name]; ok {
			continue
		}
		if shown[name] = folderOf(name); !slices.Contains(kept, shown[name]) {
			shown[name] = others
		}
	}
	return shown
}

func heaviestFirst(weights map[string]weight) []string {
	return slices.SortedFunc(maps.Keys(weights), func(a, b string) int {
		return cmp.Or(weights[b].compare(weights[a]), cmp.Compare(a, b))
	})
}

// isDevice is true of the few files whose names say what their requests mean.
func isDevice(name string) bool { return path.Dir(name) == "/dev" || path.Dir(name) == "/dev/dri" }

func folderOf(name string) string {
	if !strings.HasPrefix(name, "/") && !strings.HasPrefix(name, "…/") {
		return others
	}
	return path.Join(path.Dir(name), "*")
}

func (d *details) admitFile(name string) bool {
	folder := folderOf(name)
	if folder == others || d.files[name] {
		return true
	}
	if d.inFolder[folder] >= filesPerFolder || len(d.files) >= maxDetails/2 {
		return false
	}
	d.inFolder[folder]++
	d.files[name] = true
	return true
}

// admit returns detail, unless there have been too many.
func (d *details) admit(detail string) string {
	if detail != "" && !d.used[detail] && len(d.used) >= maxDetails {
		return others
	}
	d.used[detail] = true
	return detail
}

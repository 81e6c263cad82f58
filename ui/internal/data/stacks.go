package data

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"xtop/recorder/query"
	"xtop/ui/internal/search"
)

// Flame is the data of the flame graph.
type Flame struct {
	Root     *query.Node
	Baseline *query.Node // nil without a diff
	Matches  Matches
}

// Matches is what a search found in a tree.
type Matches struct {
	Frames   int
	Total    int64           // of the stacks that hold a match, each counted once
	Heaviest [][]*query.Node // the paths from the root to the heaviest matches, heaviest first
}

// maxMatches bounds the matches that the next-match key visits.
const maxMatches = 500

func (l *Loader) loadFlame(s *Snapshot, baseline *query.Profile) {
	root := l.tree.get(func() *query.Node { return s.Profile.Flame(s.Options) }, l.profile.key, s.Options)
	s.Flame.Root = root
	if baseline != nil {
		s.Flame.Baseline = l.baseTree.get(func() *query.Node { return baseline.Flame(s.Options) }, l.baseline.key, s.Options)
	}
	if s.Search.Active() {
		s.Flame.Matches = l.matches.get(func() Matches { return find(root, s.Search) }, l.tree.key, s.Search.Text)
	}
}

type finder struct {
	Matches
	pattern search.Pattern
	known   map[*query.Function]bool
	path    []*query.Node
	floor   int64 // a match must outweigh this to be kept
}

func find(root *query.Node, pattern search.Pattern) Matches {
	f := finder{pattern: pattern, known: map[*query.Function]bool{}, path: []*query.Node{root}}
	for _, child := range root.Children {
		f.visit(child, false)
	}
	f.prune()
	return f.Matches
}

func (f *finder) visit(n *query.Node, counted bool) {
	f.path = append(f.path, n)
	matches, ok := f.known[n.Function]
	if !ok {
		matches = f.pattern.Matches(n.Name)
		f.known[n.Function] = matches
	}
	if matches {
		f.Frames++
		if !counted {
			f.Total += n.Total
		}
		if n.Total > f.floor {
			if f.Heaviest = append(f.Heaviest, slices.Clone(f.path)); len(f.Heaviest) == 2*maxMatches {
				f.prune()
			}
		}
	}
	for _, child := range n.Children {
		f.visit(child, counted || matches)
	}
	f.path = f.path[:len(f.path)-1]
}

func (f *finder) prune() {
	total := func(path []*query.Node) int64 { return path[len(path)-1].Total }
	slices.SortStableFunc(f.Heaviest, func(a, b []*query.Node) int { return cmp.Compare(total(b), total(a)) })
	if len(f.Heaviest) > maxMatches {
		f.Heaviest = f.Heaviest[:maxMatches]
		f.floor = total(f.Heaviest[maxMatches-1])
	}
}

// TopOrder is the column by which functions are sorted.
type TopOrder int

// The orders. ByChange needs a diff.
const (
	BySelf TopOrder = iota
	ByTotal
	ByName
	ByChange
)

// A TopRow is a function's weight, and how its share of the total has changed since the baseline.
type TopRow struct {
	query.Row
	Change float64
}

// Top is the data of the table of functions.
type Top struct {
	Rows             []TopRow // those that the search keeps, in order
	Functions        int      // before the search
	Matched          int64    // the weight of the stacks that hold a match; 0 for a negated search
	Selected         int      // the row of Request.TopSelected, or the first
	Callers, Callees []query.Row
}

func (l *Loader) loadTop(s *Snapshot, baseline *query.Profile) {
	all := l.allRows.get(func() []TopRow { return topRows(s.Profile, baseline, s.Options) }, l.profile.key, l.baseline.key, s.Options)
	s.Top.Functions = len(all)
	s.Top.Rows = l.sortedRows.get(func() []TopRow {
		rows := slices.DeleteFunc(slices.Clone(all), func(r TopRow) bool { return !s.Search.Keeps(r.Name) })
		slices.SortStableFunc(rows, s.TopOrder.compare)
		return rows
	}, l.allRows.key, s.Search.Text, s.TopOrder)
	if re := s.Search.Regexp(); re != nil {
		s.Top.Matched = l.share.get(func() int64 { return s.Profile.Search(re, s.Options).Total }, l.allRows.key, s.Search.Text)
	}
	if len(s.Top.Rows) == 0 {
		return
	}
	i := slices.IndexFunc(s.Top.Rows, func(r TopRow) bool { return r.Function == s.TopSelected })
	if i < 0 {
		i = slices.IndexFunc(s.Top.Rows, func(r TopRow) bool { return r.Name == s.TopSelected.Name })
	}
	s.Top.Selected = max(i, 0)
	s.Top.Callers, s.Top.Callees = s.Profile.Neighbours(s.Top.Rows[s.Top.Selected].Function, s.Options)
}

func topRows(profile, baseline *query.Profile, o query.FlameOptions) []TopRow {
	var rows []TopRow
	at := map[query.Function]int{}
	for i, row := range profile.Top(o) {
		rows = append(rows, TopRow{Row: row})
		if baseline != nil {
			at[row.Function], rows[i].Change = i, ChangeOfShare(profile, row.Total, baseline, 0)
		}
	}
	if baseline == nil {
		return rows
	}
	for _, old := range baseline.Top(o) {
		if i, ok := at[old.Function]; ok {
			rows[i].Change = ChangeOfShare(profile, rows[i].Total, baseline, old.Total)
		} else {
			rows = append(rows, TopRow{Row: query.Row{Function: old.Function, Place: old.Place}, Change: ChangeOfShare(profile, 0, baseline, old.Total)})
		}
	}
	return rows
}

// Share returns part as a fraction of whole, or 0 when whole is.
func Share(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }

func (o TopOrder) compare(a, b TopRow) int {
	switch o {
	case ByTotal:
		return cmp.Compare(b.Total, a.Total)
	case ByName:
		return strings.Compare(a.Name, b.Name)
	case ByChange:
		return cmp.Compare(math.Abs(b.Change), math.Abs(a.Change))
	}
	return cmp.Compare(b.Self, a.Self)
}

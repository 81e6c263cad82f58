package data

import (
	"time"

	"xtop/recorder/findings"
	"xtop/recorder/query"
	"xtop/ui/internal/timeline"
)

// A LaneChoice is what the Timeline tab asks for.
type LaneChoice struct {
	Flipped []query.LaneID
	// Inspect, unless its range is empty, asks for the launch or the collective that ran longest there.
	Inspect      query.LaneID
	InspectRange timeline.Range
}

// Lanes is what the Timeline tab shows.
type Lanes struct {
	Rows      []*query.Lane
	Inspected *query.SlowLaunch
	Exchange  []query.Collective // in the place of Inspected
	*Survey
}

// A Survey holds the findings and spans of a range that is wider than the one in view, so that they hold still under zoom.
type Survey struct {
	Range    timeline.Range
	Findings []findings.Finding
	Spans    query.Spans
	Slow     []*query.Span // by start

	who string
}

// liveSurvey is the least that a live session's findings cover.
const liveSurvey = 30 * time.Second

// LaneTitleWidth returns the columns that the lanes' titles take.
func LaneTitleWidth(width int) int { return min(22, width/4) }

func (l *Loader) loadLanes(s *Snapshot, f query.Filter) {
	if s.Overview.Import.Untimed {
		s.Lanes.Survey, s.Why = &Survey{}, "No timeline: this file does not say when its samples were taken."
		return
	}
	choice := s.LaneChoice
	o := query.LaneOptions{Cells: s.Width - LaneTitleWidth(s.Width), Flipped: choice.Flipped, ShowIdle: s.ShowIdle}
	s.Lanes.Rows = l.lanes.get(func() []*query.Lane { return l.Session.Lanes(f, o) }, l.refreshes, f, o)
	if r := choice.InspectRange; !r.IsZero() && choice.Inspect.Kind.HasCollectives() {
		s.Lanes.Exchange = l.exchange.get(func() []query.Collective { return l.Session.ExchangeIn(choice.Inspect, r.From, r.To) }, choice.Inspect, r)
	} else if !r.IsZero() {
		s.Lanes.Inspected = l.inspected.get(func() *query.SlowLaunch { return l.Session.LaunchIn(choice.Inspect, r.From, r.To) }, choice.Inspect, r)
	}
	s.Lanes.Survey = l.surveyFor(s)
	if len(s.Lanes.Rows) == 0 {
		s.Why = l.Session.WhyNoSamples(f)
	}
}

// surveyFor covers the mark, or else a whole recording, or the last part of a live session up to the range in view.
func (l *Loader) surveyFor(s *Snapshot) *Survey {
	window, r := s.Time.Window(), s.Time.Session
	switch old := l.survey; {
	case s.Time.Mark.To != 0:
		r = s.Time.Mark
	case !s.Time.Live:
	case old != nil && !s.Time.Following() && old.Range.From <= window.From && window.To <= old.Range.To:
		r = old.Range
	default:
		r = timeline.Range{From: max(r.From, min(window.From, window.To.Add(-liveSurvey))), To: window.To}
	}
	if l.survey != nil && l.survey.Range == r && l.survey.who == s.Filter.Who() {
		return l.survey
	}
	if l.finder == nil {
		l.finder = findings.New(l.Session)
	}
	f := r.Of(s.Filter)
	l.survey = &Survey{Range: r, who: f.Who(), Findings: l.finder.Find(f), Spans: l.Session.Spans(f)}
	for i := range l.survey.Spans.Rows {
		if span := &l.survey.Spans.Rows[i]; span.Slow {
			l.survey.Slow = append(l.survey.Slow, span)
		}
	}
	return l.survey
}

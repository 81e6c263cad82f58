package keys

// The actions. Their values name them in the settings file.
const (
	Up       Action = "up"
	Down     Action = "down"
	Left     Action = "left"
	Right    Action = "right"
	First    Action = "first"
	Last     Action = "last"
	PageUp   Action = "page-up"
	PageDown Action = "page-down"
	Open     Action = "open"
	Back     Action = "back"
	Callers  Action = "who-launched"
	Reset    Action = "reset-zoom"

	Search       Action = "search"
	NextMatch    Action = "next-match"
	PrevMatch    Action = "previous-match"
	FindSelected Action = "find-selected"

	Weight      Action = "weight"
	Idle        Action = "idle"
	Invert      Action = "invert"
	Hide        Action = "hide"
	Unhide      Action = "unhide"
	Recursion   Action = "recursion"
	Interpreter Action = "interpreter"
	Lines       Action = "lines"
	Source      Action = "source"
	Chains      Action = "chains"
	Sort        Action = "sort"
	Filter      Action = "filter"

	Pause       Action = "pause"
	StepForward Action = "step-forward"
	StepBack    Action = "step-back"
	SeekBack    Action = "seek-back"
	SeekForward Action = "seek-forward"
	Slower      Action = "slower"
	Faster      Action = "faster"
	Narrow      Action = "narrow"
	Widen       Action = "widen"
	PanBack     Action = "pan-back"
	PanForward  Action = "pan-forward"
	Earlier     Action = "earlier-launch"
	Later       Action = "later-launch"
	Mark        Action = "mark"
	Diff        Action = "diff"

	ShowFlame    Action = "flame"
	ShowTop      Action = "top"
	ShowLaunches Action = "launches"
	ShowWarps    Action = "warps"
	ShowCausal   Action = "causal"
	ShowProbes   Action = "probes"
	ShowTimeline Action = "timeline"
	ShowCalls    Action = "calls"
	NextTab      Action = "next-tab"
	PrevTab      Action = "previous-tab"

	Record       Action = "record"
	Save         Action = "save"
	Export       Action = "export"
	GPUDetail    Action = "gpu-detail"
	TimeFunction Action = "time-function"
	Experiment   Action = "experiment"
	Log          Action = "log"
	Copy         Action = "copy"
	Mouse        Action = "mouse"
	FoldHeader   Action = "fold-header"
	Command      Action = "command"
	Help         Action = "help"
	Suspend      Action = "suspend"
	Quit         Action = "quit"
)

const (
	stacks = Flame | Top
	lists  = Flame | Top | Launches | Warps | Causal | Calls | Timeline
	tabs   = Flame | Top | Launches | Warps | Causal | Probes | Calls | Timeline
	all    = tabs | Picker
)

var groups = []Group{
	{"Move", []Binding{
		{Up, []string{"up", "k"}, all, "up"},
		{Down, []string{"down", "j"}, all, "down"},
		{Left, []string{"left", "h"}, lists, "left: frame, panel or histogram"},
		{Right, []string{"right", "l"}, lists, "right: frame, panel or histogram"},
		{First, []string{"g", "home"}, all, "to the top"},
		{Last, []string{"G", "end"}, all, "to the bottom"},
		{PageUp, []string{"pgup", "ctrl+b"}, all, "page up"},
		{PageDown, []string{"pgdown", "ctrl+f"}, all, "page down"},
		{Open, []string{"enter"}, lists | Picker, "zoom in, or open"},
		{Callers, []string{"W"}, Launches, "who launched it"},
		{Back, []string{"esc"}, all, "back one step"},
		{Reset, []string{"0"}, Flame | Warps | Timeline, "reset the zoom"},
	}},
	{"Search", []Binding{
		{Search, []string{"/"}, lists | Picker, "search by regexp; ! negates"},
		{NextMatch, []string{"n"}, lists, "next match"},
		{PrevMatch, []string{"N"}, lists, "previous match"},
		{FindSelected, []string{"#"}, lists, "search for the selection"},
	}},
	{"Shape", []Binding{
		{Weight, []string{"v"}, stacks, "CPU, GPU, waits, memory, faults"},
		{Idle, []string{"u"}, stacks | Timeline, "show or hide idle threads"},
		{Invert, []string{"i"}, Flame, "invert stacks"},
		{Hide, []string{"x"}, stacks, "hide the selected function"},
		{Unhide, []string{"X"}, stacks, "show hidden functions again"},
		{Recursion, []string{"r"}, stacks, "fold recursion"},
		{Interpreter, []string{"I"}, stacks, "show the interpreter's frames"},
		{Lines, []string{"L"}, stacks, "split functions by line"},
		{Source, []string{"V"}, stacks, "view the selection's source"},
		{Chains, []string{"c"}, Flame, "fold or unfold long chains"},
		{Sort, []string{"S"}, Top | Launches | Warps | Calls, "sort by the next column"},
		{Filter, []string{"p"}, tabs, "pick process, thread or GPU"},
	}},
	{"Time", []Binding{
		{Pause, []string{"space", "z"}, tabs, "pause or play"},
		{StepForward, []string{"t"}, tabs, "step forward 1 s"},
		{StepBack, []string{"T"}, tabs, "step back 1 s"},
		{SeekBack, []string{"["}, tabs, "seek back 10 s"},
		{SeekForward, []string{"]"}, tabs, "seek forward 10 s"},
		{Slower, []string{"<"}, tabs | InReplay, "play slower"},
		{Faster, []string{">"}, tabs | InReplay, "play faster"},
		{Narrow, []string{"w", "+"}, tabs, "narrow the time range"},
		{Widen, []string{"s", "-"}, tabs, "widen the time range"},
		{PanBack, []string{"a"}, tabs, "pan back"},
		{PanForward, []string{"d"}, tabs, "pan forward"},
		{Earlier, []string{","}, Warps, "the launch sampled before"},
		{Later, []string{"."}, Warps, "the launch sampled after"},
		{Mark, []string{"m"}, tabs, "start, end or clear a mark"},
		{Diff, []string{"B"}, stacks, "diff against the marked range"},
	}},
	{"Tabs", []Binding{
		{ShowFlame, []string{"1"}, tabs, "Flame"},
		{ShowTop, []string{"2"}, tabs, "Top"},
		{ShowLaunches, []string{"3"}, tabs, "Launches"},
		{ShowWarps, []string{"4"}, tabs, "Warps"},
		{ShowCausal, []string{"5"}, tabs, "Causal"},
		{ShowProbes, []string{"6"}, tabs, "Probes"},
		{ShowTimeline, []string{"7"}, tabs, "Timeline"},
		{ShowCalls, []string{"8"}, tabs, "Calls"},
		{NextTab, []string{"tab"}, tabs, "next tab"},
		{PrevTab, []string{"shift+tab"}, tabs, "previous tab"},
	}},
	{"Session", []Binding{
		{Record, []string{"R"}, tabs | InLive, "start or stop recording"},
		{Save, []string{"ctrl+s"}, tabs | InLive, "save the session so far"},
		{Export, []string{"E"}, tabs, "export the range in view"},
		{GPUDetail, []string{"D"}, tabs | InLive, "GPU detail: auto or full"},
		{TimeFunction, []string{"f"}, stacks | Warps | Calls | InLive, "time the selection, or stop"},
		{Experiment, []string{"e"}, stacks | Launches | Causal | InLive, "causal experiments"},
		{Log, []string{"o"}, tabs | InRun, "the command's output"},
		{Copy, []string{"y"}, lists, "copy the selection"},
		{Mouse, []string{"M"}, all, "mouse on or off"},
		{FoldHeader, []string{"ctrl+e"}, tabs, "fold or unfold the header"},
		{Command, []string{":"}, tabs, "type a command"},
		{Help, []string{"?", "f1"}, all, "help for this view"},
		{Suspend, []string{"ctrl+z"}, all, "suspend xtop"},
		{Quit, []string{"q", "ctrl+c"}, all, "quit and detach"},
	}},
}

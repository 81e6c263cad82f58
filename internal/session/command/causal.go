package command

// StartExperiments starts causal experiments, or changes those that run. An empty Progress keeps the last point, and
// Region, if set, joins the regions that are tried.
type StartExperiments struct{ Progress, Region string }

// StopExperiments ends them.
type StopExperiments struct{}

func (StartExperiments) isCommand() {}
func (StopExperiments) isCommand()  {}

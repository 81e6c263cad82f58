package command

// TimeFunction starts timing a function in every process of the job.
type TimeFunction struct {
	Library string // a path or a name; empty for any file
	Name    string
}

// StopTiming ends what TimeFunction or --func began.
type StopTiming struct{ Name string }

func (TimeFunction) isCommand() {}
func (StopTiming) isCommand()   {}

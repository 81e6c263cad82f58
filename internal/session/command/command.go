// Package command holds what a view may ask of a live session. Commands are plain data, so that they can cross a
// pipe; their effects come back as events.
package command

// A Command is a value of one of this package's types.
type Command interface{ isCommand() }

// Save copies what has been recorded so far to a new file.
type Save struct{ Path string }

// Record starts writing the session to a new file, which grows until StopRecording or the session's end.
type Record struct{ Path string }

// StopRecording closes the file that Record opened.
type StopRecording struct{}

// Suspend detaches every collector, and returns once the target runs by itself. A view sends it before xtop stops.
type Suspend struct{}

// Resume attaches the collectors again after Suspend.
type Resume struct{}

// SetGPUDetail chooses between timing every kernel and keeping to the overhead budget.
type SetGPUDetail struct{ Full bool }

func (Save) isCommand()          {}
func (Record) isCommand()        {}
func (StopRecording) isCommand() {}
func (Suspend) isCommand()       {}
func (Resume) isCommand()        {}
func (SetGPUDetail) isCommand()  {}

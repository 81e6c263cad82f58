package funcs

// A Function names what to time.
type Function struct {
	Library string // a path or a name; empty for any file
	Name    string
}

package cli

// keyboard is the terminal, wherever standard input comes from.
const keyboard = "CONIN$"

func inForeground() bool { return true }

package wire

// TableSourceLines is part of the dictionary.
const TableSourceLines TableID = 240

// A SourceLine is the text of a line at or near that of a frame. Line 0 holds a note on the file instead.
type SourceLine struct {
	File string `col:"1"`
	Line uint32 `col:"2,delta"`
	Text string `col:"3"`
}

package table

// A List is a table that its titles sort, and whose rows of type R open into a page.
type List[R any] struct {
	Table  Table
	Opened *R // a copy, so that it holds still while it is read
	Page   Page
}

// Open shows a row's page from the top.
func (l *List[R]) Open(row R) { l.Opened, l.Page = &row, Page{} }

// Click passes a title that is clicked to sort. For a row it moves the cursor, calls moved, and reports true.
func (l *List[R]) Click(x, y int, sort func(title string), moved func()) bool {
	if l.Opened != nil {
		return false
	}
	if title := l.Table.TitleAt(x, y); title != "" {
		sort(title)
	}
	if !l.Table.Click(x, y) {
		return false
	}
	moved()
	return true
}

// Scroll moves the page that is open, or else the cursor, and then calls moved.
func (l *List[R]) Scroll(rows int, moved func()) {
	if l.Opened != nil {
		l.Page.Move(rows)
		return
	}
	l.Table.Move(rows)
	moved()
}

package ui

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	tea "charm.land/bubbletea/v2"

	"xtop/internal/fault"
	"xtop/recorder/convert"
)

// exported reports the end of an export.
type exported struct {
	path, whyEmpty string
	err            error
}

// runExport writes the range, filter, weight and hidden functions in view. It reads the session itself, not through
// the control, so the file is written where the user is.
func (m *model) runExport(argument string) (tea.Cmd, error) {
	name, file, _ := strings.Cut(argument, " ")
	if name == "" {
		return nil, fault.New("Try: :export svg", "export: name one of %s", strings.Join(convert.FormatNames(), ", "))
	}
	format, err := convert.FormatNamed(name)
	if err != nil {
		return nil, err
	}
	fallback := m.fileName()
	path := cmp.Or(expandHome(strings.TrimSpace(file)), strings.TrimSuffix(fallback, filepath.Ext(fallback))+format.Extension)
	r := m.request
	selection := convert.Selection{Filter: r.Time.Window().Of(r.Filter), Weight: r.Weight, Shape: r.Options}
	selection.Filter.HideIdle = !r.ShowIdle
	m.say("Exporting…")
	m.pending++
	return func() tea.Msg {
		m.commands.Lock()
		defer m.commands.Unlock()
		if m.closed {
			return nil
		}
		return m.export(format, selection, path)
	}, nil
}

func (m *model) export(format convert.Format, selection convert.Selection, path string) exported {
	e := exported{path: path}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		e.whyEmpty, err = format.Export(f, m.config.Session, selection)
		if err = cmp.Or(err, f.Close()); err != nil {
			_ = os.Remove(path) // it is ours, and of no use
		}
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = fault.New("Try: :export "+format.Name+" OTHER_FILE", "cannot write %s: %w", path, failed.Err)
	}
	e.err = err
	return e
}

func (m *model) finishExport(e exported) tea.Cmd {
	cmd := m.finish(done{err: e.err})
	if e.err == nil {
		m.say(strings.TrimSpace("Exported " + e.path + ". " + e.whyEmpty))
	}
	return cmd
}

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"xtop/internal/fault"
)

// outputFlags name a file to write.
type outputFlags struct {
	path  string
	force bool
}

func (o *outputFlags) addTo(cmd *cobra.Command, help string) {
	cmd.Flags().StringVarP(&o.path, "output", "o", "", help)
	cmd.Flags().BoolVarP(&o.force, "force", "f", false, "replace the output file if it exists")
}

// An output is an open, empty file. One that it replaces is kept aside until the new one is worth having.
type output struct {
	*os.File
	inPlace bool   // a device, a pipe or an empty file was there already
	aside   string // where the replaced file is meanwhile
}

func (o *outputFlags) create(mode fs.FileMode) (out output, err error) {
	path, flags := o.path, os.O_RDWR|os.O_CREATE|os.O_EXCL
	info, err := os.Stat(path)
	switch {
	case err != nil: // creating it gives the reason, if there is one
	case info.IsDir():
		return out, fault.New("Give -o the name of a file", "%s is a directory", path)
	case !info.Mode().IsRegular():
		out.inPlace, flags = true, os.O_WRONLY|syscall.O_NONBLOCK // a pipe without a reader is an error, not a hang
	case info.Size() == 0:
		out.inPlace, flags = true, os.O_RDWR
	case !o.force:
		return out, fault.New("Give -o another name, or add --force to replace it", "%s already exists", path)
	default:
		// Through a link, it is the file that is replaced.
		if path, err = filepath.EvalSymlinks(path); err == nil {
			out.aside = fmt.Sprintf("%s.%d.old", path, os.Getpid())
			err = os.Rename(path, out.aside)
		}
		if err != nil {
			return out, cannotWrite(o.path, err)
		}
	}
	if out.File, err = os.OpenFile(path, flags, mode); err != nil {
		if out.aside != "" {
			_ = os.Rename(out.aside, path)
		}
		return out, cannotWrite(o.path, err)
	}
	if out.inPlace && info.Mode().IsRegular() {
		_ = out.Chmod(info.Mode() & mode) // some file systems have no modes
	}
	return out, nil
}

// settle keeps the new file, or after a failure puts things back as they were.
func (out output) settle(failure error) {
	switch {
	case failure == nil && out.aside != "":
		_ = os.Remove(out.aside)
	case failure == nil:
	case out.aside != "":
		_ = os.Rename(out.aside, out.Name())
	case out.inPlace:
		_ = os.Truncate(out.Name(), 0) // fails for a device
	default:
		_ = os.Remove(out.Name())
	}
}

// write hands produce the named file, or stdout when none is named. A failure leaves no partial file.
func (o *outputFlags) write(stdout io.Writer, produce func(io.Writer) error) error {
	if o.path == "" || o.path == "-" {
		return produce(stdout)
	}
	out, err := o.create(0o666)
	if err != nil {
		return err
	}
	err = cmp.Or(produce(out), out.Close())
	out.settle(err)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == out.Name() {
		return cannotWrite(o.path, err)
	}
	return err
}

func cannotWrite(path string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	remedy := "Give -o a file in a directory that you can write to"
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		remedy = "Free some space, or give -o a file on another disk"
	}
	return fault.New(remedy, "cannot write %s: %w", path, err)
}

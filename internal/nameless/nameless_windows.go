package nameless

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// Windows removes no file that is open, but will remove one when its last handle closes.
func create(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, "xtop-"+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}

// Again returns another handle on the file, which then lasts until both are closed.
func Again(file *os.File) (*os.File, error) {
	var handle windows.Handle
	self := windows.CurrentProcess()
	if err := windows.DuplicateHandle(self, windows.Handle(file.Fd()), self, &handle, 0, false, windows.DUPLICATE_SAME_ACCESS); err != nil {
		return nil, os.NewSyscallError("DuplicateHandle", err)
	}
	return os.NewFile(uintptr(handle), file.Name()), nil
}

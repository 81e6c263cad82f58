// Package config finds the user's settings file, which the screen and the command line each read a part of.
package config

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"xtop/internal/tomlfile"
)

// Defaults is the table of the settings file that the command line reads.
const Defaults = "defaults"

// Dir returns xtop's folder under $XDG_CONFIG_HOME or ~/.config. As XDG asks, a relative path does not count.
func Dir(getenv func(string) string) string {
	if dir := getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "xtop")
	}
	return filepath.Join(cmp.Or(getenv("HOME"), "/"), ".config", "xtop")
}

// Read returns the path and the bytes of the settings file in dir. It is no error if there is none.
func Read(dir string) (path string, data []byte, err error) {
	path = filepath.Join(dir, "settings.toml")
	data, err = tomlfile.Read(path)
	// After su, HOME can be somebody else's and closed to us. A service's can be /dev/null.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		err = nil
	}
	return path, data, err
}

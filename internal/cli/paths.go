package cli

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"xtop/internal/fault"
)

// expandDirs puts the recordings of each directory in its place.
func expandDirs(paths []string) (files []string, err error) {
	for _, path := range paths {
		if !isDir(path) {
			files = append(files, path)
			continue
		}
		found, err := recordingsIn(path)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	return files, nil
}

func recordingsIn(dir string) (files []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fault.New("Name the recordings in it", "cannot list %s: %w", dir, errors.Unwrap(err))
	}
	var empty []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if filepath.Ext(path) != ".xtop" || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		// One rank that died at its start must not keep the others from being seen.
		if info, err := os.Stat(path); err == nil && info.Size() == 0 {
			empty = append(empty, path)
		} else if err == nil && info.Mode().IsRegular() {
			files = append(files, path)
		}
	}
	if len(files) == 0 {
		return nil, fault.New("Give a recording, or a directory of them", "%s is a directory with no recordings named *.xtop", dir)
	}
	for _, path := range empty {
		say(os.Stderr, "%s is empty, and is left out", path)
	}
	return files, nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

//go:build !linux

package store

import (
	"errors"
	"fmt"
)

func openFolder(string) (folder, error) {
	return nil, fmt.Errorf("maps are kept on Linux only: %w", errors.ErrUnsupported)
}

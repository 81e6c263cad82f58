//go:build darwin || freebsd

package doctor

import "xtop/internal/target"

func injection(*target.Process) []Finding { return nil }

func policies(*target.Process) []Finding { return nil }

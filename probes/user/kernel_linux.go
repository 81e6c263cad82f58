package user

import (
	"errors"
	"io"

	"xtop/engine"
)

var errNoKernel = errors.New("this version cannot load an object into the kernel")

func inKernel(*engine.Object, *engine.Instance) (*engine.Instance, error) { return nil, errNoKernel }

func attachBySection(*engine.Program) (io.Closer, error) { return nil, errNoKernel }

package command

// SampleWarps starts or stops timing the warps of the kernels of one name, as the Launches view spells it.
type SampleWarps struct {
	Kernel string
	Stop   bool
}

func (SampleWarps) isCommand() {}

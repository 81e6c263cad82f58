package doctor

import (
	"xtop/internal/target"
	"xtop/internal/target/inject"
	"xtop/probes/user"
)

var canInject = inject.Check

func policies(p *target.Process) []Finding {
	return []Finding{finding("lsm", "the kernel can enforce a policy in a job's cgroup", user.CheckLSM(p))}
}

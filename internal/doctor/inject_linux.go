package doctor

import (
	"xtop/internal/target"
	"xtop/internal/target/inject"
	"xtop/probes/user"
)

func injection(p *target.Process) []Finding {
	return []Finding{finding("injection", "an agent can be loaded into the process", inject.Check(p))}
}

func policies(p *target.Process) []Finding {
	return []Finding{finding("lsm", "the kernel can enforce a policy in a job's cgroup", user.CheckLSM(p))}
}

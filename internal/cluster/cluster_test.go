package cluster

import (
	"fmt"
	"strings"
	"testing"
)

func find(environment string) Place {
	values := map[string]string{}
	for entry := range strings.FieldsSeq(environment) {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return Find(func(name string) string { return values[name] })
}

func TestPlaces(t *testing.T) {
	const srun = "SLURM_JOB_ID=47 SLURM_STEP_ID=0 SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=4 "
	for environment, want := range map[string]string{
		"":   "-n run.xtop 0 []",
		srun: "-job47-n-task3 run-task3.xtop 1 [slurm.job.id=47 slurm.step.id=0 task=3]",
		srun + "RANK=26 WORLD_SIZE=32 LOCAL_RANK=2":     "-job47-n-rank26 run-rank26.xtop 2 [slurm.job.id=47 slurm.step.id=0 rank=26]",
		"SLURM_JOB_ID=47 SLURM_PROCID=0 SLURM_NTASKS=8": "-job47-n-task0 run.xtop 0 [slurm.job.id=47 task=0]", // a batch script itself
		"SLURM_JOB_ID=../x RANK=-1":                     "-n run.xtop 0 [slurm.job.id=../x]",
		"POD_NAME=a":                                    "-n run.xtop 0 []",
		"POD_NAME=a KUBERNETES_SERVICE_HOST=k":          "-n run.xtop 0 [k8s.pod.name=a]",
	} {
		p := find(environment)
		if got := fmt.Sprintln(p.Suffix("n"), p.Own("run.xtop"), p.Local, p.Labels); got != want+"\n" {
			t.Errorf("%s\n got %swant %s", environment, got, want)
		}
	}
}

func TestRanksNeverShareAFile(t *testing.T) {
	for _, path := range []string{"run.xtop", "run1.xtop", "/data/2/run1.xtop", "a.b/run", "run-03.xtop"} {
		owned := map[string]bool{}
		for rank := range 12 {
			owned[Place{Unit: "rank", Index: rank, Size: 12}.Own(path)] = true
		}
		if len(owned) != 12 {
			t.Errorf("%s gives %v", path, owned)
		}
	}
	for path, want := range map[string]string{
		"run-2.xtop": "run-2.xtop", "a/02.xtop": "a/02.xtop", "rank2.xtop": "rank2.xtop",
		"gpt2.xtop": "gpt2-rank2.xtop", "/data/2/run.xtop": "/data/2/run-rank2.xtop", "llama-2-chat.xtop": "llama-2-chat-rank2.xtop",
	} {
		if got := find("RANK=2 WORLD_SIZE=4").Own(path); got != want {
			t.Errorf("%s became %s, want %s", path, got, want)
		}
	}
}

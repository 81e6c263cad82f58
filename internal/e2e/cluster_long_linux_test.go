//go:build long

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

// slurmConfig describes two nodes on one machine.
const slurmConfig = `ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MailProg=/bin/true
SlurmdParameters=config_overrides
StateSaveLocation=DIR/state
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/%n.pid
SlurmdSpoolDir=DIR/%n
NodeName=n1 NodeAddr=127.0.0.1 NodeHostname=localhost Port=7001 CPUs=1
NodeName=n2 NodeAddr=127.0.0.1 NodeHostname=localhost Port=7002 CPUs=1
PartitionName=all Nodes=n1,n2 Default=YES State=UP
`

func TestLongASlurmJobIsRecordedAndMerged(t *testing.T) {
	s := newShell(t)
	testenv.Root(t)
	testenv.Tool(t, "srun")
	s.write("slurm.conf", strings.ReplaceAll(slurmConfig, "DIR", s.dir))
	// The cluster has only a loopback of its own, and ends with this script. glibc resolves no name while 127.0.0.1 is
	// the only address.
	s.write("cluster", `set -e
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mkdir state n1 n2
export SLURM_CONF=$PWD/slurm.conf
/usr/sbin/slurmctld -D 2>slurmctld.log &
until sinfo >/dev/null 2>&1; do sleep 0.1; done
/usr/sbin/slurmd -D -N n1 2>n1.log &
/usr/sbin/slurmd -D -N n2 2>n2.log &
until [ "$(sinfo -h -t idle -o %D)" = 2 ]; do sleep 0.1; done
srun --nodes 2 --ntasks 2 --job-name toy "$1" record -d 1s --probes cpu -o runs/ -- "$2"
`)
	s.output("unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "cluster", binary, s.toy())

	var samples int
	for task := range 2 {
		files := s.files(fmt.Sprintf("runs/xtop-split-*-job1-localhost-task%d.xtop", task))
		if len(files) != 1 {
			t.Fatalf("the job wrote %v", s.files("runs/*"))
		}
		own, merged := s.summary(files[0]).Samples, s.summary("runs", "--rank", fmt.Sprint(task)).Samples
		if samples += own; own == 0 || merged != own {
			t.Errorf("task %d has %d samples, and %d among the others", task, own, merged)
		}
	}
	if got := s.summary("runs").Samples; got != samples {
		t.Errorf("%d samples together, want %d", got, samples)
	}
	s.contains(s.ok("report", "runs"), "slurm.job.id=1 slurm.job.name=toy slurm.node.name=n1,n2 slurm.step.id=0 task=0,1")
	s.contains(s.ok("export", "runs", "--format", "folded"), "w60;spin")
	screen := s.onTerminal(120, 30, s.command("replay", "runs"))
	screen.see("2 processes", "w60")
	screen.press("q")
	screen.leftInOrder(0)
}

func TestLongTheKubernetesRecipesAreValid(t *testing.T) {
	s, schema := newShell(t), os.Getenv("XTOP_TEST_KUBERNETES")
	if schema == "" {
		t.Skip("needs XTOP_TEST_KUBERNETES, which .ci/install.sh sets")
	}
	check := func(manifest string, status int) *run {
		cmd := s.program("/usr/bin/python3", testenv.Path(t, "testdata/cluster/check_daemonset.py"), schema)
		cmd.Stdin = strings.NewReader(manifest)
		return s.expect(s.start(cmd), status)
	}
	understood := func(command []string) { s.ok(append(command[1:], "--help")...) } // flags are checked first

	manifest, err := os.ReadFile(testenv.Path(t, "docs/examples/daemonset.yaml"))
	s.must(err)
	for right, wrong := range map[string]string{"hostPID": "hostPid", "9464 }": "port }"} {
		s.contains(check(strings.Replace(string(manifest), right, wrong, 1), 1).stderr.String(), strings.Fields(wrong)[0])
	}
	var command []string
	s.decode(check(string(manifest), 0).stdout.String(), &command)
	understood(command)

	page, err := os.ReadFile(testenv.Path(t, "docs/clusters.md"))
	s.must(err)
	recipe := regexp.MustCompile(`(?m)^kubectl debug .* -- (xtop .*)$`).FindSubmatch(page)
	if recipe == nil {
		t.Fatal("the manual has no recipe")
	}
	understood(strings.Fields(string(recipe[1])))
}

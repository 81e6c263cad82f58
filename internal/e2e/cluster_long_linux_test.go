//go:build long

package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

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

// startKubernetes runs a real API server, with no node, and returns a kubectl for it.
func (s shell) startKubernetes() func(args ...string) *run {
	etcd, server, kubectl := testenv.Tool(s, "etcd"), testenv.Tool(s, "kube-apiserver"), testenv.Tool(s, "kubectl")
	store, peers, address, token := "http://"+s.freeAddress(), "http://"+s.freeAddress(), s.freeAddress(), rand.Text()
	_, port, _ := strings.Cut(address, ":")
	s.write("tokens", token+",admin,1,system:masters\n")
	s.output(testenv.Tool(s, "openssl"), "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "accounts.key")
	daemon := func(log string, args ...string) {
		s.running(s.program("sh", append([]string{"-c", `echo ready; exec "$@" >"$0" 2>&1`, log}, args...)...))
	}
	daemon("etcd.log", etcd, "--unsafe-no-fsync", "--listen-client-urls", store, "--advertise-client-urls", store,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	daemon("server.log", server, "--etcd-servers", store, "--cert-dir", "certs", "--token-auth-file", "tokens",
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--service-account-issuer", "https://localhost", "--service-account-key-file", "accounts.key",
		"--service-account-signing-key-file", "accounts.key", "--disable-admission-plugins", "ServiceAccount", "--allow-privileged")
	s.awaitPort(address)
	ask := func(args ...string) *run {
		return s.start(s.program(kubectl, append([]string{
			"--server", "https://" + address, "--token", token, "--certificate-authority", "certs/apiserver.crt",
		}, args...)...))
	}
	testenv.Eventually(s, "the API server", func() bool {
		time.Sleep(200 * time.Millisecond)
		return ask("get", "namespace", "default").wait() == 0
	})
	return ask
}

func TestLongKubernetesTakesTheRecipes(t *testing.T) {
	s := newShell(t)
	kubectl := s.startKubernetes()
	ok := func(args ...string) string { return s.expect(kubectl(args...), 0).stdout.String() }
	understood := func(command string) {
		var words []string
		s.decode(command, &words)
		s.ok(append(words[1:], "--help")...) // flags are checked first
	}

	manifest, _ := os.ReadFile(testenv.Path(t, "docs/examples/daemonset.yaml"))
	s.write("right.yaml", string(manifest))
	s.write("wrong.yaml", strings.Replace(string(manifest), "hostPID", "hostPid", 1))
	s.contains(s.expect(kubectl("create", "--validate=strict", "-f", "wrong.yaml"), 1).stderr.String(), "unknown field")
	understood(ok("create", "--validate=strict", "-f", "right.yaml", "-o", "jsonpath={.spec.template.spec.containers[0].command}"))

	page, _ := os.ReadFile(testenv.Path(t, "docs/clusters.md"))
	recipe := regexp.MustCompile(`(?m)^kubectl debug (.*)$`).FindSubmatch(page)
	if recipe == nil {
		t.Fatal("the manual has no recipe")
	}
	ok("run", "trainer", "--image", "trainer")
	ok(append([]string{"debug", "--attach=false"}, strings.Fields(string(recipe[1]))...)...)
	added := func(field string) string {
		return ok("get", "pod", "trainer", "-o", "jsonpath={.spec.ephemeralContainers[0]"+field+"}")
	}
	s.contains(added(""), `"targetContainerName":"trainer"`, "SYS_PTRACE", `"tty":true`)
	understood(added(".command"))
}

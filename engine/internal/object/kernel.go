package object

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"
)

// A Kernel is what CO-RE and .kconfig ask about, each only if an object needs it. The zero Kernel knows nothing.
type Kernel struct {
	Types  func() (*btf.Spec, error)
	Config func() map[string]string // by the names that .kconfig uses, with values as in a kernel's .config
}

// Running describes this machine's kernel.
func Running() Kernel {
	return Kernel{Types: sync.OnceValues(btf.LoadKernelSpec), Config: sync.OnceValue(runningConfig)}
}

func runningConfig() map[string]string {
	text, _ := os.ReadFile("/proc/sys/kernel/osrelease") // without it, the version stays unknown
	release := strings.TrimSpace(string(text))
	config := map[string]string{}
	if f, err := os.Open("/proc/config.gz"); err == nil {
		defer f.Close()
		if unpacked, err := gzip.NewReader(f); err == nil {
			readConfig(unpacked, config)
		}
	} else if f, err := os.Open("/boot/config-" + release); err == nil {
		defer f.Close()
		readConfig(f, config)
	}
	var major, minor, patch int
	if n, _ := fmt.Sscanf(release, "%d.%d.%d", &major, &minor, &patch); n >= 2 {
		config["LINUX_KERNEL_VERSION"] = strconv.Itoa(major<<16 | minor<<8 | min(patch, 255))
	}
	return config
}

func readConfig(r io.Reader, config map[string]string) {
	for lines := bufio.NewScanner(r); lines.Scan(); {
		if name, value, ok := strings.Cut(lines.Text(), "="); ok && strings.HasPrefix(name, "CONFIG_") {
			config[name] = value
		} else if name, ok := strings.CutSuffix(lines.Text(), " is not set"); ok {
			config[strings.TrimPrefix(name, "# ")] = "n"
		}
	}
}

// option returns the value of a .kconfig variable as Set takes it.
func (k Kernel) option(name string) (string, bool) {
	// These two describe whatever runs the program, which is the engine.
	switch name {
	case "LINUX_HAS_BPF_COOKIE":
		return "1", true
	case "LINUX_HAS_SYSCALL_WRAPPER":
		return "0", true
	}
	if k.Config == nil {
		return "", false
	}
	value, ok := k.Config()[name]
	if tristate, is := map[string]string{"n": "0", "y": "1", "m": "2"}[value]; is {
		return tristate, true
	}
	return strings.Trim(value, `"`), ok
}

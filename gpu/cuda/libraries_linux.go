package cuda

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"xtop/internal/fault"
	"xtop/internal/target"
)

const (
	// cuptiVariable names a libcupti to try before any other.
	cuptiVariable = "XTOP_CUPTI"
	cuptiRemedy   = "CPU stacks and GPU meters work. Install the CUPTI of the job's CUDA version (pip: nvidia-cuda-cupti), " +
		"or name one with " + cuptiVariable + "=/path/libcupti.so.13"
)

var (
	errNoCUPTI = fault.New(cuptiRemedy, "libcupti not found, so kernels cannot be timed")

	cuptiFiles  = []string{"libcupti.so.13", "libcupti.so.12"}
	toolkitDirs = []string{
		"/usr/local/cuda*/extras/CUPTI/lib64", "/usr/local/cuda*/targets/*/lib", "/opt/cuda/extras/CUPTI/lib64",
		"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64",
	}
)

func mapsLibrary(mappings []target.Mapping, name string) (string, bool) {
	i := slices.IndexFunc(mappings, func(m target.Mapping) bool { return strings.HasPrefix(path.Base(m.Path), name) })
	if i < 0 {
		return "", false
	}
	return mappings[i].Path, true
}

// Uses reports whether p has started CUDA itself. A launcher that merely imports PyTorch maps libcuda too, and
// so does a forked loader worker, but neither has the driver's threads or its unified memory device.
func Uses(p *target.Process) (bool, error) {
	mappings, err := p.Mappings()
	if _, found := mapsLibrary(mappings, driverLibrary); !found {
		return false, err
	}
	if _, found := mapsLibrary(mappings, "nvidia-uvm"); found {
		return true, nil
	}
	tids, err := p.Threads()
	return slices.ContainsFunc(tids, func(tid int) bool {
		stat, _ := p.Stat(tid)
		return strings.HasPrefix(stat.Name, "cuda0") || stat.Name == "cuda-EvtHandlr"
	}), err
}

// installedCUPTI lists the copies of libcupti that p could load, best first, by the paths that p sees. With no
// process it lists those that a command started from here could.
func installedCUPTI(p *target.Process) []string {
	root := "/"
	var dirs []string
	if p != nil {
		mappings, _ := p.Mappings()
		if own, found := mapsLibrary(mappings, "libcupti"); found {
			return []string{own}
		}
		root = p.Path("root")
		for _, neighbour := range []string{"libcudart", "libcublas", "libpython", "python", driverLibrary} {
			if file, found := mapsLibrary(mappings, neighbour); found {
				dir := path.Dir(file)
				dirs = append(dirs, dir, dir+"/../../cuda_cupti/lib", dir+"/../extras/CUPTI/lib64", dir+"/../lib")
			}
		}
	}
	dirs = append(dirs, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...)
	for _, variable := range []string{"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"} {
		if home := os.Getenv(variable); home != "" {
			dirs = append(dirs, home+"/extras/CUPTI/lib64", home+"/lib64", home+"/lib")
		}
	}
	found := filepath.SplitList(os.Getenv(cuptiVariable))
	for _, dir := range append(dirs, toolkitDirs...) {
		for _, file := range cuptiFiles {
			matches, _ := filepath.Glob(filepath.Join(root, path.Clean("/"+dir), file))
			for _, match := range matches {
				found = append(found, path.Join("/", strings.TrimPrefix(match, root)))
			}
		}
	}
	return found
}

// cuptiCandidates is the list that the agent tries. It ends with bare names, for the loader's own search.
func cuptiCandidates(p *target.Process) string {
	return strings.Join(append(installedCUPTI(p), cuptiFiles...), ":")
}

// installedPatcher finds the library of Compute Sanitizer.
func installedPatcher() (string, error) {
	const variable, file = "XTOP_SANITIZER", "libsanitizer-public.so"
	patterns := []string{os.Getenv(variable)}
	if patterns[0] == "" {
		for _, home := range []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), os.Getenv("CONDA_PREFIX"), "/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"} {
			patterns = append(patterns, filepath.Join("/", home, "compute-sanitizer", file))
		}
	}
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return filepath.Abs(found[len(found)-1])
		}
	}
	return "", fault.New("Install the CUDA toolkit's compute-sanitizer, or name its library with "+variable+"=/path/"+file,
		"%s was not found, so the warps of NVIDIA's libraries cannot be timed", file)
}

func haveDriver() bool {
	return slices.ContainsFunc([]string{"/dev/nvidiactl", "/dev/dxg"}, func(device string) bool { // the second is WSL's
		_, err := os.Stat(device)
		return err == nil
	})
}

// Check says whether kernels can be timed in p, or with p nil on this machine. It writes to no process.
func Check(p *target.Process) (detail string, err error) {
	if err := haveAgent(); err != nil {
		return "", err
	}
	uses := false
	if p != nil {
		if uses, err = Uses(p); err != nil && !errors.Is(err, target.ErrGone) {
			return "", err
		}
	}
	if !uses && !haveDriver() {
		return "", fault.New("CPU views work. In Docker, start the container with --gpus all.", "there is no NVIDIA driver")
	}
	if p != nil && !uses {
		return "the process has not started CUDA; xtop loads its agent when it does", nil
	}
	found := installedCUPTI(p)
	switch {
	case len(found) > 0:
		return "kernels are timed through " + found[0], nil
	case p == nil:
		return "no CUPTI is installed system-wide; a job that brings its own, as PyTorch does, can be timed", nil
	}
	return "", errNoCUPTI
}

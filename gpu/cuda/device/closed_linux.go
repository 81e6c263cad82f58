package device

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"xtop/internal/fault"
	"xtop/internal/target"
)

// NVIDIA's licence does not allow the code of its closed libraries to be changed. They are known by the file that
// launches a kernel and, since they can be linked statically or run from a graph, by the kernel's name.
var closedLibraries = []struct {
	name          string
	file, kernels *regexp.Regexp
}{
	{"cuDNN", regexp.MustCompile(`^libcudnn`), regexp.MustCompile(`(?i)cudnn|xmma_(fprop|dgrad|wgrad)|implicit_convolve`)},
	{"cuBLAS", regexp.MustCompile(`^libcublas`), regexp.MustCompile(
		`^nvjet|cublas|xmma|cutlass_\d+_|^cutlass3x_sm|^(volta|turing|ampere|hopper)_|gemmSN_|gemmk1_kernel`)},
	{"cuFFT", regexp.MustCompile(`^libcufft`), regexp.MustCompile(`\d(vector|regular)_fft`)},
	{"cuSPARSE", regexp.MustCompile(`^libcusparse`), regexp.MustCompile(`^_ZN\d+cusparse`)},
	{"cuSOLVER", regexp.MustCompile(`^libcusolver`), nil},
	{"cuRAND", regexp.MustCompile(`^libcurand`), nil},
	{"cuTENSOR", regexp.MustCompile(`^libcutensor`), regexp.MustCompile(`^_ZN\d+cutensor`)},
	{"TensorRT", regexp.MustCompile(`^libnvinfer`), regexp.MustCompile(`^__myl_|^trt_`)},
	{"NPP", regexp.MustCompile(`^libnpp`), nil},
	{"nvJPEG", regexp.MustCompile(`^libnvjpeg`), regexp.MustCompile(`^_ZN\d+nvjpeg`)},
}

// A ClosedError refuses a kernel of one of NVIDIA's closed libraries.
type ClosedError struct{ Library string }

func (e *ClosedError) Error() string {
	return "it is part of " + e.Library + ", and xtop does not change the code of NVIDIA's closed libraries"
}

func closedRefusal(kernel, file string) error {
	for _, library := range closedLibraries {
		if library.file.MatchString(path.Base(file)) || library.kernels != nil && library.kernels.MatchString(kernel) {
			return &fault.Error{Cause: &ClosedError{library.name}, Remedy: "Launches has its times; NVIDIA's Nsight Compute can look inside it."}
		}
	}
	return nil
}

// Library returns the path, as the process sees it, of the file whose code launched the kernel; or "".
func (k *Kernel) Library() string { return k.library() }

func (k *Kernel) findLibrary() string {
	mappings, _ := k.Context.process.Mappings()
	for _, pc := range k.found.Callers {
		i := slices.IndexFunc(mappings, func(m target.Mapping) bool { return m.Start <= pc && pc < m.End })
		if i < 0 || !strings.HasPrefix(mappings[i].Path, "/") {
			continue
		}
		file := path.Base(mappings[i].Path)
		passesOn := func(part string) bool { return strings.Contains(file, part) }
		if !slices.ContainsFunc([]string{"xtop-", "libcupti", "libcuda.so", "libcudart"}, passesOn) {
			return mappings[i].Path
		}
	}
	return ""
}

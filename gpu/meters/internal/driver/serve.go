//go:build linux && cgo

// Package driver is the inside of the NVML helper, and the only code that calls NVIDIA's library.
package driver

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"xtop/gpu/meters/internal/protocol"
)

// Serve answers xtop on the inherited socket, and ends the process when xtop has gone.
func Serve() {
	socket := os.NewFile(protocol.Socket, "xtop")
	requests := make(chan protocol.Request, 1)
	go func() { // apart from the calls, so that the end is noticed while one hangs
		for in := json.NewDecoder(socket); ; {
			var request protocol.Request
			if in.Decode(&request) != nil {
				os.Exit(0)
			}
			requests <- request
		}
	}()

	var s server
	out := json.NewEncoder(socket)
	for err := out.Encode(s.start()); err == nil; {
		err = out.Encode(s.answer(<-requests))
	}
}

type server struct {
	devices map[string]*device
	events  nvml.EventSet // nil when errors cannot be watched
}

func (s *server) start() protocol.Hello {
	if status := nvml.Init(); status != nvml.SUCCESS {
		return refusal(status)
	}
	var hello protocol.Hello
	if exported("nvmlSystemGetDriverVersion") {
		hello.Driver, _ = nvml.SystemGetDriverVersion()
	}
	count, status := nvml.DeviceGetCount()
	s.devices = map[string]*device{}
	for index := range count {
		var gpu nvml.Device
		if gpu, status = nvml.DeviceGetHandleByIndex(index); status != nvml.SUCCESS {
			continue // lost, or outside our cgroup
		}
		for _, d := range devicesOf(gpu, index, hello.Driver) {
			s.devices[d.UUID] = d
			hello.Devices = append(hello.Devices, d.Device)
		}
	}
	if len(hello.Devices) == 0 {
		return refusal(status)
	}
	if exported("nvmlEventSetCreate") && exported("nvmlEventSetWait_v2") {
		if set, status := nvml.EventSetCreate(); status == nvml.SUCCESS {
			s.events = set
		}
	}
	return hello
}

// refusal explains a status that leaves no GPU to read.
func refusal(status nvml.Return) protocol.Hello {
	cause, step := fmt.Sprintf("NVML failed with error %d", status), "Check that nvidia-smi works."
	switch status {
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		cause, step = "libnvidia-ml.so.1 not found", "In Docker, start the container with --gpus all."
	case nvml.ERROR_DRIVER_NOT_LOADED:
		cause, step = "the NVIDIA driver is not loaded", "Try: sudo modprobe nvidia"
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		cause, step = "libnvidia-ml.so.1 does not match the loaded NVIDIA driver", "Reboot to finish the driver's upgrade."
	case nvml.ERROR_NO_PERMISSION:
		cause, step = "NVML may not open the GPUs", "Check your access to /dev/nvidia*."
	case nvml.ERROR_GPU_IS_LOST:
		cause, step = "the GPU is lost", "Look for Xid errors with: sudo dmesg"
	case nvml.SUCCESS:
		cause = "NVML sees no GPU"
	}
	return protocol.Hello{Cause: cause, Remedy: "CPU views work. " + step}
}

func (s *server) answer(request protocol.Request) protocol.Reply {
	var reply protocol.Reply
	for _, uuid := range request.List {
		if d := s.devices[uuid]; d != nil {
			reply.States = append(reply.States, protocol.State{UUID: uuid, Processes: d.processes()})
		}
	}
	if len(request.Read) > 0 {
		s.collectXids()
	}
	for _, uuid := range request.Read {
		if d := s.devices[uuid]; d != nil {
			s.watchXids(d)
			reply.States = append(reply.States, d.read())
		}
	}
	return reply
}

func (s *server) watchXids(d *device) {
	if s.events == nil || d.xids != nil {
		return
	}
	register := func() nvml.Return { return d.gpu.RegisterEvents(nvml.EventTypeXidCriticalError, s.events) }
	if d.try("nvmlDeviceRegisterEvents", "", register) {
		d.xids = []uint64{}
	}
}

// collectXids hands the errors that the driver has queued to their devices.
func (s *server) collectXids() {
	const (
		maxEvents  = 64 // a failing GPU raises them without end
		waitMillis = 1
		wholeGPU   = 0xffffffff
	)
	for n := 0; s.events != nil && n < maxEvents; n++ {
		event, status := s.events.Wait(waitMillis)
		if status != nvml.SUCCESS {
			return
		}
		for _, d := range s.devices {
			hit := d.instance < 0 || event.GpuInstanceId == wholeGPU || int(event.GpuInstanceId) == d.instance
			if d.xids != nil && d.gpu == event.Device && hit {
				d.xids = append(d.xids, event.EventData)
			}
		}
	}
}

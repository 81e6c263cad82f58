package syscalls

import (
	"fmt"
	"os"
	"path"
	"strings"
)

// A request is, from its lowest bits, a number (8), a type (8), a size (14) and a direction (2). Only the device
// tells what it means: NVIDIA's type is also that of frame buffers, and its UVM driver uses bare numbers.
const (
	nvidiaType  = 'F'
	drmType     = 'd'
	drmOwnFirst = 0x40 // the numbers that DRM leaves to each driver
	drmOwnLast  = 0x9f
)

var nvidiaRequests = map[uint32]string{
	0x27: "RM_ALLOC_MEMORY", 0x28: "RM_ALLOC_OBJECT", 0x29: "RM_FREE", 0x2a: "RM_CONTROL", 0x2b: "RM_ALLOC",
	0x34: "RM_DUP_OBJECT", 0x35: "RM_SHARE", 0x41: "RM_IDLE_CHANNELS", 0x4a: "RM_VID_HEAP_CONTROL",
	0x4d: "RM_ACCESS_REGISTRY", 0x4e: "RM_MAP_MEMORY", 0x4f: "RM_UNMAP_MEMORY", 0x52: "RM_GET_EVENT_DATA",
	0x54: "RM_ALLOC_CONTEXT_DMA2", 0x57: "RM_MAP_MEMORY_DMA", 0x58: "RM_UNMAP_MEMORY_DMA", 0x59: "RM_BIND_CONTEXT_DMA",
	0x5c: "RM_EXPORT_OBJECT_TO_FD", 0x5d: "RM_IMPORT_OBJECT_FROM_FD", 0x5e: "RM_UPDATE_DEVICE_MAPPING_INFO",
	200: "CARD_INFO", 201: "REGISTER_FD", 206: "ALLOC_OS_EVENT", 207: "FREE_OS_EVENT", 209: "STATUS_CODE",
	210: "CHECK_VERSION_STR", 211: "IOCTL_XFER_CMD", 212: "ATTACH_GPUS_TO_FD", 213: "QUERY_DEVICE_INTR",
	214: "SYS_PARAMS", 215: "NUMA_INFO", 217: "EXPORT_TO_DMABUF_FD", 218: "WAIT_OPEN_COMPLETE",
}

var uvmRequests = map[uint32]string{
	0x30000001: "INITIALIZE", 0x30000002: "DEINITIALIZE",
	23: "CREATE_RANGE_GROUP", 24: "DESTROY_RANGE_GROUP", 25: "REGISTER_GPU_VASPACE", 26: "UNREGISTER_GPU_VASPACE",
	27: "REGISTER_CHANNEL", 28: "UNREGISTER_CHANNEL", 29: "ENABLE_PEER_ACCESS", 30: "DISABLE_PEER_ACCESS",
	31: "SET_RANGE_GROUP", 33: "MAP_EXTERNAL_ALLOCATION", 34: "FREE", 37: "REGISTER_GPU", 38: "UNREGISTER_GPU",
	39: "PAGEABLE_MEM_ACCESS", 42: "SET_PREFERRED_LOCATION", 43: "UNSET_PREFERRED_LOCATION",
	44: "ENABLE_READ_DUPLICATION", 45: "DISABLE_READ_DUPLICATION", 46: "SET_ACCESSED_BY", 47: "UNSET_ACCESSED_BY",
	51: "MIGRATE", 53: "MIGRATE_RANGE_GROUP", 65: "MAP_DYNAMIC_PARALLELISM_REGION", 66: "UNMAP_EXTERNAL",
	68: "ALLOC_SEMAPHORE_POOL", 70: "PAGEABLE_MEM_ACCESS_ON_GPU", 72: "VALIDATE_VA_RANGE",
	73: "CREATE_EXTERNAL_RANGE", 74: "MAP_EXTERNAL_SPARSE", 75: "MM_INITIALIZE",
}

var drmRequests = map[uint32]string{
	0x00: "VERSION", 0x09: "GEM_CLOSE", 0x0a: "GEM_FLINK", 0x0b: "GEM_OPEN", 0x0c: "GET_CAP", 0x0d: "SET_CLIENT_CAP",
	0x2d: "PRIME_HANDLE_TO_FD", 0x2e: "PRIME_FD_TO_HANDLE", 0x3a: "WAIT_VBLANK", 0xb0: "MODE_PAGE_FLIP",
	0xb2: "MODE_CREATE_DUMB", 0xb3: "MODE_MAP_DUMB", 0xb4: "MODE_DESTROY_DUMB", 0xbc: "MODE_ATOMIC",
	0xbf: "SYNCOBJ_CREATE", 0xc0: "SYNCOBJ_DESTROY", 0xc1: "SYNCOBJ_HANDLE_TO_FD", 0xc2: "SYNCOBJ_FD_TO_HANDLE",
	0xc3: "SYNCOBJ_WAIT", 0xc4: "SYNCOBJ_RESET", 0xc5: "SYNCOBJ_SIGNAL", 0xca: "SYNCOBJ_TIMELINE_WAIT",
	0xcb: "SYNCOBJ_QUERY", 0xcc: "SYNCOBJ_TRANSFER", 0xcd: "SYNCOBJ_TIMELINE_SIGNAL",
}

// drmDriverRequests count from drmOwnFirst.
var drmDriverRequests = map[string]map[uint32]string{
	"amdgpu": {
		0x00: "GEM_CREATE", 0x01: "GEM_MMAP", 0x02: "CTX", 0x03: "BO_LIST", 0x04: "CS", 0x05: "INFO", 0x06: "GEM_METADATA",
		0x07: "GEM_WAIT_IDLE", 0x08: "GEM_VA", 0x09: "WAIT_CS", 0x10: "GEM_OP", 0x11: "GEM_USERPTR", 0x12: "WAIT_FENCES",
		0x13: "VM", 0x14: "FENCE_TO_HANDLE", 0x15: "SCHED",
	},
	"i915": {
		0x06: "GETPARAM", 0x17: "GEM_BUSY", 0x1b: "GEM_CREATE", 0x1f: "GEM_SET_DOMAIN", 0x26: "GEM_MADVISE",
		0x29: "GEM_EXECBUFFER2", 0x2c: "GEM_WAIT", 0x39: "QUERY",
	},
}

var commonRequests = map[uint32]string{
	0x5401: "TCGETS", 0x5402: "TCSETS", 0x5403: "TCSETSW", 0x802c542a: "TCGETS2", 0x540f: "TIOCGPGRP", 0x5413: "TIOCGWINSZ",
	0x541b: "FIONREAD", 0x5421: "FIONBIO", 0x5450: "FIONCLEX", 0x5451: "FIOCLEX",
}

// requestName names an ioctl on a file as the driver's headers do, or gives its number.
func requestName(request uint32, file string) string {
	device, kind, number := path.Base(file), request>>8&0xff, request&0xff
	var prefix, name string
	switch {
	case commonRequests[request] != "":
		name = commonRequests[request]
	case strings.HasPrefix(device, "nvidia-uvm"):
		prefix, name = "UVM_", uvmRequests[request]
	case strings.HasPrefix(device, "nvidia") && kind == nvidiaType:
		prefix, name = "NV_ESC_", nvidiaRequests[number]
	case kind != drmType || path.Base(path.Dir(file)) != "dri":
	case number < drmOwnFirst || number > drmOwnLast:
		prefix, name = "DRM_", drmRequests[number]
	default:
		driver := drmDriver(device)
		prefix, name = "DRM_"+strings.ToUpper(driver)+"_", drmDriverRequests[driver][number-drmOwnFirst]
	}
	if name == "" {
		return fmt.Sprintf("%#x", request)
	}
	return prefix + name
}

var drmClass = "/sys/class/drm"

func drmDriver(device string) string {
	link, _ := os.Readlink(path.Join(drmClass, device, "device/driver"))
	return path.Base(link)
}

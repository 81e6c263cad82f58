package syscalls

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestDescribe(t *testing.T) {
	drmClass = t.TempDir()
	device := filepath.Join(drmClass, "renderD128/device")
	if err := os.MkdirAll(device, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("../../bus/pci/drivers/amdgpu", filepath.Join(device, "driver")); err != nil {
		t.Fatal(err)
	}
	const ioctl, futex = 16, 202
	for _, c := range []struct {
		op           uint16
		request      uint32
		object, want string
	}{
		{0, 0, "pipe", "read: pipe"},
		{futex, 9, "", "futex: wait"},
		{compat + 3, 0, "", "32-bit call 3: "},
		{calls, 0, "", "unknown call: "},
		{400, 0, "", "call 400: "},
		{ioctl, 0xc020462a, "/dev/nvidiactl", "ioctl: NV_ESC_RM_CONTROL /dev/nvidiactl"},
		{ioctl, 0xc020462a, "/dev/fb0", "ioctl: 0xc020462a /dev/fb0"},
		{ioctl, 33, "/dev/nvidia-uvm", "ioctl: UVM_MAP_EXTERNAL_ALLOCATION /dev/nvidia-uvm"},
		{ioctl, 0xc02864c3, "/dev/dri/card0", "ioctl: DRM_SYNCOBJ_WAIT /dev/dri/card0"},
		{ioctl, 0xc0186444, "/dev/dri/renderD128", "ioctl: DRM_AMDGPU_CS /dev/dri/renderD128"},
		{ioctl, 0xc0186444, "/dev/dri/card0", "ioctl: 0xc0186444 /dev/dri/card0"},
		{ioctl, 0x5401, "/dev/pts/0", "ioctl: TCGETS /dev/pts/0"},
	} {
		if o := describe(c.op, c.request, c.object); o.Name+": "+o.Detail != c.want {
			t.Errorf("got %+v, want %s", o, c.want)
		}
	}
	for _, list := range callsWith {
		for name := range strings.FieldsSeq(list) {
			if !slices.Contains(names(), name) {
				t.Errorf("there is no call %s", name)
			}
		}
	}
	if got := traits()[0]; got != fdFirst|returnsBytes {
		t.Errorf("read has the traits %#x", got)
	}
}

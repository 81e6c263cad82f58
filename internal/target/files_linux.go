package target

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
	"weak"

	"golang.org/x/sys/unix"
)

// Files opens what a process's owner could open, in the process's root directory. A target chooses the paths of its
// sources and maps, and xtop's rights must add nothing to its own. It lasts after the process has ended.
type Files struct {
	root  *os.File
	owner owner
}

// An owner is what the kernel checks a file's permissions against, in the numbers of xtop's user namespace.
type owner struct {
	uid, gid  int
	groups    string
	overrides uint32 // those of permissionOverrides that it has
}

const permissionOverrides = 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH

type filesKey struct {
	owner
	device, inode, mounts uint64
}

// sharedFiles gives all the processes of one container and user the same descriptor.
var sharedFiles = struct {
	sync.Mutex
	known map[filesKey]weak.Pointer[Files]
}{known: map[filesKey]weak.Pointer[Files]{}}

var ownUsers = sync.OnceValue(func() uint64 { return inodeOf("/proc/self/ns/user") })

func inodeOf(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // a kernel without that kind of namespace has one, which is 0
	return stat.Ino
}

// Files returns the process's view of the files as it is now.
func (p *Process) Files() (*Files, error) {
	dir := p.Path("")
	var root unix.Stat_t
	if err := unix.Stat(dir+"root", &root); err != nil {
		return nil, gone(err)
	}
	users := inodeOf(dir + "ns/user")
	key := filesKey{device: root.Dev, inode: root.Ino, mounts: inodeOf(dir + "ns/mnt")}
	text, err := readProc(dir + "status")
	if err != nil {
		return nil, gone(err)
	}
	if key.owner, err = ownerOf(Status(text), users == ownUsers()); err != nil {
		return nil, err
	}

	sharedFiles.Lock()
	defer sharedFiles.Unlock()
	if f := sharedFiles.known[key].Value(); f != nil {
		return f, nil
	}
	f := &Files{owner: key.owner}
	if f.root, err = os.OpenFile(dir+"root", unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
		return nil, gone(err)
	}
	maps.DeleteFunc(sharedFiles.known, func(_ filesKey, old weak.Pointer[Files]) bool { return old.Value() == nil })
	sharedFiles.known[key] = weak.Make(f)
	return f, nil
}

// ownerOf takes the real ids: the user who runs a set-user-id program does not get its rights.
func ownerOf(status Status, inOurNamespace bool) (o owner, err error) {
	if _, err := fmt.Sscan(status.Field("Uid"), &o.uid); err != nil {
		return o, fmt.Errorf("read the process's user: %w", err)
	}
	if _, err := fmt.Sscan(status.Field("Gid"), &o.gid); err != nil {
		return o, fmt.Errorf("read the process's group: %w", err)
	}
	if o.groups = status.Field("Groups"); o.uid == 0 && inOurNamespace {
		o.overrides = uint32(status.Bits("CapEff") & permissionOverrides)
	}
	return o, nil
}

// UID returns the owner's user id.
func (f *Files) UID() int { return f.owner.uid }

// Within returns the files under a directory. They stay in reach when the process's mounts have gone.
func (f *Files) Within(dir string) (*Files, error) {
	within := &Files{owner: f.owner}
	err := f.owner.do(func() (err error) {
		within.root, err = f.locate(dir)
		return err
	})
	return within, err
}

// Open opens a regular file for reading. Links and ".." cannot lead out of the root.
func (f *Files) Open(path string) (file *os.File, err error) {
	err = f.owner.do(func() error {
		place, err := f.locate(path)
		if err != nil {
			return err
		}
		defer place.Close()
		// Opening a device or a pipe has effects, and so has reading some of the kernel's own files.
		var system unix.Statfs_t
		if info, err := place.Stat(); err != nil || !info.Mode().IsRegular() || unix.Fstatfs(int(place.Fd()), &system) != nil || isKernels(&system) {
			return errNotRegular
		}
		file, err = os.OpenFile("/proc/self/fd/"+strconv.Itoa(int(place.Fd())), os.O_RDONLY|unix.O_NONBLOCK, 0)
		return err
	})
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return file, nil
}

func isKernels(system *unix.Statfs_t) bool {
	switch uint32(system.Type) {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC:
		return true
	}
	return false
}

// locate returns a descriptor that stands for a path and can do nothing with its file.
func (f *Files) locate(path string) (*os.File, error) {
	defer runtime.KeepAlive(f.root)
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(f.root.Fd()), path, &how)
	if err == nil {
		return os.NewFile(uintptr(fd), path), nil
	}
	// Before Linux 5.6, in a sandbox, or during a rename. This way follows fewer links.
	if !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EAGAIN) {
		return nil, err
	}
	root, err := os.OpenRoot("/proc/self/fd/" + strconv.Itoa(int(f.root.Fd())))
	if err != nil {
		return nil, err
	}
	defer root.Close() //nolint:errcheck // only read
	return root.OpenFile(strings.TrimLeft(path, "/"), unix.O_PATH, 0)
}

// do runs work on a thread that has, for that long, the owner's rights to files.
func (o owner) do(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var own [2]unix.CapUserData
	if err := unix.Capget(&header, &own[0]); err != nil {
		return err
	}
	// Without privileges, xtop reaches only its user's processes, though in a container those may have other ids.
	if own[0].Effective == 0 && os.Geteuid() != 0 {
		return work()
	}
	defer unix.Capset(&header, &own[0]) //nolint:errcheck // they are still permitted
	if uid := os.Geteuid(); o.uid != uid || uid == 0 {
		restore, err := o.assume()
		defer restore()
		if err != nil && o.uid != uid { // root in a user namespace may be unable to leave its groups
			return fs.ErrPermission
		}
	}
	if dropped := own[0].Effective & permissionOverrides &^ o.overrides; dropped != 0 {
		reduced := own
		reduced[0].Effective &^= dropped
		if err := unix.Capset(&header, &reduced[0]); err != nil {
			return err
		}
	}
	return work()
}

// assume gives the calling thread the owner's ids for access to files.
func (o owner) assume() (restore func(), err error) {
	var groups []int
	for word := range strings.FieldsSeq(o.groups) {
		gid, _ := strconv.Atoi(word)
		groups = append(groups, gid)
	}
	own, err := unix.Getgroups()
	if err != nil {
		return func() {}, err
	}
	err = unix.Setgroups(groups)
	// These calls report no failure, but return the id that was in force.
	oldGID, _ := unix.SetfsgidRetGid(o.gid)
	oldUID, _ := unix.SetfsuidRetUid(o.uid)
	gid, _ := unix.SetfsgidRetGid(-1)
	if uid, _ := unix.SetfsuidRetUid(-1); uid != o.uid || gid != o.gid {
		err = fs.ErrPermission
	}
	return func() {
		_, _, _ = unix.Setfsuid(oldUID), unix.Setfsgid(oldGID), unix.Setgroups(own) // the same rights took them away
	}, err
}

// Started returns the time of day at which the process began, to within a tick.
func (p *Process) Started() time.Time {
	return time.Now().Add(-time.Duration(sinceBoot()-p.started) * clockTick)
}

// OwnPID returns the id that the process has in its own pid namespace.
func (p *Process) OwnPID() int {
	status, _ := p.Status(p.PID)
	ids := strings.Fields(status.Field("NSpid"))
	if len(ids) == 0 {
		return p.PID
	}
	id, _ := strconv.Atoi(ids[len(ids)-1])
	return id
}

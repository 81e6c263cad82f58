package heat

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"time"

	"xtop/internal/target"
	"xtop/recorder"
)

// The bitmap has a bit for each frame, in 64-bit words. Writing 1 marks a page as idle, and it reads 0 again once the
// page has been touched. Reclaim still learns of the accesses that this clears. Only the head of a huge page has a bit,
// and only pages on the kernel's lists for reclaim do, which /proc/kpageflags tells.
const (
	idleBitmap        = "/sys/kernel/mm/page_idle/bitmap"
	flagLRU, flagTail = 1 << 5, 1 << 16
	maxOrder          = 18
)

// idleFiles serve all processes.
type idleFiles struct{ bitmap, flags *os.File }

func openIdle(bitmap string) (f idleFiles, err error) {
	if f.bitmap, err = os.OpenFile(bitmap, os.O_RDWR, 0); errors.Is(err, fs.ErrNotExist) {
		return f, errors.New("this kernel has no idle-page tracking")
	} else if err != nil {
		return f, errors.New("idle-page tracking needs root")
	}
	if f.flags, err = os.Open("/proc/kpageflags"); err != nil {
		f.bitmap.Close()
		return idleFiles{}, errors.New("idle-page tracking needs /proc/kpageflags")
	}
	return f, nil
}

func (f idleFiles) close() {
	f.bitmap.Close()
	f.flags.Close()
}

// word returns 0 for one that cannot be read.
func word(f *os.File, index uint64) uint64 {
	var b [8]byte
	_, _ = f.ReadAt(b[:], int64(8*index))
	return binary.NativeEndian.Uint64(b[:])
}

// head returns the frame whose bit stands for a frame, and whether it has one. Huge pages are aligned to their size.
func (f idleFiles) head(frame uint64) (uint64, bool) {
	flags := word(f.flags, frame)
	for order := 0; flags&flagTail != 0 && order < maxOrder && frame != 0; order++ {
		frame &= frame - 1
		flags = word(f.flags, frame)
	}
	return frame, flags&flagLRU != 0
}

// idle follows a few pages of each cell.
type idle struct {
	idleFiles
	layout
	process *target.Process
}

func (s *idle) begin(time.Duration) error {
	mappings, err := readMappings(s.process)
	if err == nil {
		err = s.survey(s.process, mappings)
	}
	if err != nil {
		return err
	}
	words := map[uint64]uint64{}
	for _, cells := range s.cells {
		for i, c := range cells {
			cells[i].frames = nil
			for _, frame := range c.frames {
				if frame == 0 {
					return errors.New("the kernel hides the frames of pages without CAP_SYS_ADMIN")
				} else if head, tracked := s.head(frame); tracked {
					cells[i].frames = append(cells[i].frames, head)
					words[head/64] |= 1 << (head % 64)
				}
			}
		}
	}
	for index, bits := range words {
		if _, err := s.bitmap.WriteAt(binary.NativeEndian.AppendUint64(nil, bits), int64(8*index)); err != nil {
			return err
		}
	}
	return nil
}

func (s *idle) end() ([]recorder.HeatMapping, error) {
	if !s.process.Alive() { // its freed pages are no longer idle
		return nil, target.ErrGone
	}
	words := map[uint64]uint64{} // reading one makes the kernel look at all its 64 pages
	return s.measured(func(c *cell) int64 {
		var touched int64
		for _, frame := range c.frames {
			if _, read := words[frame/64]; !read {
				words[frame/64] = word(s.bitmap, frame/64)
			}
			touched += int64(1 - words[frame/64]>>(frame%64)&1)
		}
		return c.Resident * touched / int64(max(1, len(c.frames)))
	}), nil
}

package site

import (
	"io"
	"sync"
)

// A blockCache spares the system calls of many small reads, such as those of a search in the unwind tables.
type blockCache struct {
	r      io.ReaderAt
	mu     sync.Mutex
	blocks map[int64][]byte
}

const (
	blockSize = 8 << 10
	maxBlocks = 256
)

func (c *blockCache) ReadAt(b []byte, offset int64) (n int, err error) {
	if len(b) > blockSize || offset < 0 {
		return c.r.ReadAt(b, offset)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for n < len(b) {
		skip := (offset + int64(n)) % blockSize
		start := offset + int64(n) - skip
		block, ok := c.blocks[start]
		if !ok {
			if len(c.blocks) == maxBlocks {
				clear(c.blocks)
			}
			block = make([]byte, blockSize)
			size, _ := c.r.ReadAt(block, start) // a short block is the end of the file
			block = block[:size]
			c.blocks[start] = block
		}
		if int64(len(block)) <= skip {
			return n, io.EOF
		}
		n += copy(b[n:], block[skip:])
	}
	return n, nil
}

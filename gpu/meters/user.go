package meters

// A User is a process that uses GPUs.
type User struct {
	PID    int
	GPUs   []int // nvidia-smi's indexes
	Memory int64 // bytes on all of them; -1 when unknown
}

package census

// NameOf returns the name of the kernel that a handle stands for, or "" if that cannot be read.
func NameOf(memory Memory, handle uint64) string {
	if e := newNames(memory).entry(handle); e.mangled != "" {
		return e.shown
	}
	return ""
}

package symbols

import (
	"os"
	"path"
)

// dSYMPaths lists the files in the dSYM bundles beside a Mach-O file, and beside each bundle that it is a part of.
// Their names are no guide, for Cargo renames a program and not its DWARF.
func dSYMPaths(file string) (paths []string) {
	const maxInBundle = 16
	for owner := path.Clean(file); path.IsAbs(owner) && owner != "/"; owner = path.Dir(owner) {
		if owner != path.Clean(file) && path.Ext(owner) == "" {
			continue
		}
		dir := owner + ".dSYM/Contents/Resources/DWARF"
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries[:min(len(entries), maxInBundle)] {
			paths = append(paths, path.Join(dir, entry.Name()))
		}
	}
	return paths
}

// machOStubName names a stub after the function that it leads to: "memcpy@stub".
func (m *module) machOStubName(addr uint64) string {
	start, index, ok := m.file.MachO.Stub(addr)
	if !ok {
		return ""
	}
	return m.cached(start, func() string {
		if s, ok := m.file.Symtab().At(index); ok {
			return Demangle(m.file.Symtab().Name(s.NameOffset)) + "@stub"
		}
		return ""
	})
}

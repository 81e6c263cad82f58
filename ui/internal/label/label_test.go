package label

import (
	"testing"

	"xtop/ui/internal/canvas"
)

func TestFit(t *testing.T) {
	const kernel = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul> >(int, float)"
	for _, c := range []struct {
		name  string
		width int
		want  string
	}{
		{kernel, 200, kernel},
		{kernel, 110, "at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul> >"},
		{kernel, 60, "at::native::vectorized_elementwise_kernel"},
		{kernel, 38, "native::vectorized_elementwise_kernel"},
		{kernel, 30, "vectorized_elementwise_kernel"},
		{kernel, 11, "vectorized…"},
		{"at::Tensor at::native::(anonymous namespace)::sum<float>(at::Tensor const&)", 20, "at::native::sum"},
		{"std::ostream::operator<<(int) const", 19, "ostream::operator<<"},
		{"std::less<int>::operator()(int, int) const", 17, "less::operator()"},
		{"at::_ops::addmm::call", 8, "addmm::…"},
		{"net/http.(*Server).Serve", 20, "http.(*Server).Serve"},
		{"github.com/a/b.(*Server).Serve", 8, "Serve"},
		{"<alloc::vec::Vec<T> as core::ops::Drop>::drop", 10, "drop"},
		{"Block.forward", 8, "Block.f…"},
		{"Loader.fetch", 8, "fetch"},
		{"<module>", 7, "<modul…"},
		{"train.<locals>.step", 14, "<locals>.step"},
		{"libcuda.so.1+0x2f1a0", 13, "libc…+0x2f1a0"},
		{"libcuda.so.1+0x2f1a0", 8, "libcuda…"},
		{"work.constprop.0", 8, "work.co…"},
		{"memcpy HtoD", 9, "memcpy H…"},
		{"数据加载器", 6, "数据…"},
	} {
		if got := Fit(c.name, c.width); got != c.want {
			t.Errorf("Fit(%q, %d) = %q, want %q", c.name, c.width, got, c.want)
		}
	}
}

func FuzzFit(f *testing.F) {
	f.Add("void a::b<c<d>>::operator()(int) const", 7)
	f.Add("\xf0\x9f(<.", 2)
	f.Fuzz(func(t *testing.T, name string, width int) {
		if got := Fit(name, width); canvas.Width(got) > max(width, 0) {
			t.Errorf("Fit(%q, %d) = %q, which is wider", name, width, got)
		}
	})
}

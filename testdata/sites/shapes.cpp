// Calls the functions that the arguments name with 0 to 3, prints a digest of the results, and waits for its input to end.
// Each line of that names one more.
#include <cstdio>
#include <dlfcn.h>
#include <stdexcept>
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

namespace shop {
struct Cart {
	__attribute__((noinline)) long total(long n) { return n + 1; }
	__attribute__((noinline)) long total(double n) { return long(n) + 2; }
	__attribute__((noinline)) long operator[](long n) { return n * 3; }
};
template <class T> __attribute__((noinline)) T twice(T n) { return n + n; }
} // namespace shop

extern "C" __attribute__((noipa)) long throws_if_odd(long n) {
	if (n & 1) {
		throw std::runtime_error("odd");
	}
	return n;
}

extern "C" __attribute__((noipa)) long passes_exception(long n) { return throws_if_odd(n) + 1; }

extern "C" long catches(long n) {
	try {
		return passes_exception(n);
	} catch (const std::exception &) {
		return -1;
	}
}

extern "C" long shops(long n) {
	shop::Cart cart;
	return cart.total(n) + cart.total(double(n)) + cart[n] + shop::twice(n) + shop::twice(int(n));
}

__attribute__((section(".probes"))) volatile unsigned short shop_sale_semaphore;

extern "C" long announces(long n) {
	if (shop_sale_semaphore || n == 0) {
		DTRACE_PROBE2(shop, sale, n, 42);
	}
	return n;
}

static unsigned long call(const char *name, unsigned long digest) {
	// A variadic call clears al, so a function that only returns has a result too.
	auto function = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_DEFAULT, name));
	for (long n = 0; n < 4; n++) {
		digest = digest * 31 + static_cast<unsigned char>(function(n));
	}
	return digest;
}

int main(int argc, char **argv) {
	unsigned long digest = 0;
	for (int i = 1; i < argc; i++) {
		digest = call(argv[i], digest);
	}
	setlinebuf(stdout);
	printf("ready\n%lu\n", digest);
	for (char name[64]; scanf("%63s", name) == 1;) {
		printf("%lu\n", call(name, 0));
	}
}

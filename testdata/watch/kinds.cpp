// Variables whose names and types only C++ has, for a library.
#include <atomic>

namespace server {
struct Base {
    long first = 11;
};
struct Cache : Base {
    static int instances;
    std::atomic<unsigned> used{5};
    enum class State : unsigned char { cold, warm } state = State::warm;
};
int Cache::instances = 3;
Cache cache;
} // namespace server

extern "C" int next() {
    static int calls;
    return ++calls;
}

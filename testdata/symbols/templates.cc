// Deeply inlined templates. It is read, not run.
#include <algorithm>
#include <map>
#include <vector>

namespace shapes {

template <typename T> struct Grid {
    __attribute__((noinline)) T median(std::vector<T> cells) const {
        std::sort(cells.begin(), cells.end(), [](T a, T b) { return a > b; });
        return cells[cells.size() / 2];
    }
};

} // namespace shapes

int main(int argc, char ** /*argv*/) {
    std::map<int, int> counts;
    counts[argc]++;
    return shapes::Grid<int>().median(std::vector<int>(argc, counts[1]));
}

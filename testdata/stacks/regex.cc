// Spends its time in deeply inlined templates.
#include <cstdio>
#include <regex>
#include <string>

int main() {  // NOLINT(bugprone-exception-escape): the pattern is valid
    const std::regex pattern("([a-z]+)@([a-z]+)\\.(com|org)");
    const std::string text = "write to someone at someone@example.org today";
    puts("ready");
    fflush(stdout);
    while (std::regex_search(text, pattern)) {
    }
    return 1;
}

// Exports what tells xtop the version of a Python, for one that it cannot know.
#include <stdio.h>
#include <unistd.h>

const unsigned long Py_Version = 0x036302f0;

const char *Py_GetVersion(void) { return "3.99.2"; }

int main(void) {
    puts("ready");
    (void)fflush(stdout);
    return pause();
}

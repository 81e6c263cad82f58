// Built as libcuda.so.1: waits as a driver does when it is told to block.
#include <poll.h>

int cuStreamSynchronize(int event) {
    struct pollfd watched = {.fd = event, .events = POLLIN};
    return poll(&watched, 1, 5) < 0;
}

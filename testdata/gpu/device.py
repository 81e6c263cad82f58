"""Lends the GPU to a test: each line of input is a request in JSON, and each line of output its answer."""

import base64
import ctypes as c
import json
import sys

cuda = c.CDLL("libcuda.so.1")
u64 = c.c_uint64


def call(name: str, *args: object) -> None:
    if status := getattr(cuda, name)(*args):
        text = c.c_char_p()
        cuda.cuGetErrorName(status, c.byref(text))
        raise RuntimeError(f"{name}: {text.value.decode()}")


def made(name: str, *args: object) -> c.c_void_p:
    handle = c.c_void_p()
    call(name, c.byref(handle), *args)
    return handle


def attribute(number: int) -> int:
    return made("cuDeviceGetAttribute", number, 0).value or 0


def sm() -> dict:
    return {"number": 10 * attribute(75) + attribute(76)}


def alloc(size: int) -> dict:
    address = made("cuMemAlloc_v2", u64(size))
    call("cuMemsetD8_v2", address, 0, u64(size))
    return {"number": address.value}


def read(address: int, size: int) -> dict:
    data = c.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", data, u64(address), u64(size))
    return {"data": base64.b64encode(data.raw).decode()}


def write(address: int, data: str) -> dict:
    raw = base64.b64decode(data)
    call("cuMemcpyHtoD_v2", u64(address), raw, u64(len(raw)))
    return {}


def load(text: str) -> dict:
    log, error_log, error_log_size = c.create_string_buffer(4096), 5, 6
    options, values = (c.c_int * 2)(error_log, error_log_size), (u64 * 2)(c.addressof(log), len(log))
    try:
        return {"number": made("cuModuleLoadDataEx", text.encode(), 2, options, values).value}
    except RuntimeError as error:
        raise RuntimeError(f"{error}: {log.value.decode()}") from error


def launch(module: int, kernel: str, grid: list, block: list, args: list | None, repeat: int, wait: bool) -> dict:
    """Answers with the nanoseconds that each launch took, if it waits for them."""
    function = made("cuModuleGetFunction", u64(module), kernel.encode())
    values = [u64(arg) for arg in args or []]
    pointers = (u64 * len(values))(*map(c.addressof, values))
    call("cuStreamSynchronize", None)
    call("cuStreamBeginCapture_v2", stream, 0)  # so that Python's pace does not count
    for _ in range(repeat):
        call("cuLaunchKernel", function, *grid, *block, 0, stream, pointers, None)
    graph = c.c_void_p()
    call("cuStreamEndCapture", stream, c.byref(graph))
    ready = made("cuGraphInstantiateWithFlags", graph, u64(0))
    call("cuGraphUpload", ready, stream)
    call("cuEventRecord", start, stream)
    call("cuGraphLaunch", ready, stream)
    call("cuEventRecord", end, stream)
    if not wait:
        return {}
    call("cuEventSynchronize", end)
    milliseconds = c.c_float()
    call("cuEventElapsedTime", c.byref(milliseconds), start, end)
    return {"number": round(milliseconds.value * 1e6 / repeat)}


call("cuInit", 0)
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
start, end = made("cuEventCreate", 0), made("cuEventCreate", 0)
stream = made("cuStreamCreate", 1)  # copies do not wait for it
for line in sys.stdin:
    request = json.loads(line)
    try:
        answer = {f.__name__: f for f in (sm, alloc, read, write, load, launch)}[request.pop("op")](**request)
    except RuntimeError as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)

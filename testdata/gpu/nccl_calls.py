"""Calls each of NCCL's collectives on a communicator that it refuses: nccl_calls.py LIBRARY HASH_AT COUNTERS_AT."""

import ctypes
import struct
import sys

nccl, hash_at, counters_at = ctypes.CDLL(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
communicator = ctypes.create_string_buffer(4 << 20)
struct.pack_into("Qii", communicator, hash_at, 0xABCD, 3, 8)
if counters_at:
    struct.pack_into("5Q", communicator, counters_at, *range(100, 105))
COUNT, BFLOAT16, MAX, PEER = ctypes.c_size_t(1000), 9, 2, 5
both = (None, None, COUNT, BFLOAT16)
ARGUMENTS = {
    "Broadcast": (*both, PEER),
    "Bcast": (*both[1:], PEER),
    "Reduce": (*both, MAX, PEER),
    "AllGather": both,
    "ReduceScatter": (*both, MAX),
    "AllReduce": (*both, MAX),
    "AlltoAll": both,
    "Gather": (*both, PEER),
    "Scatter": (*both, PEER),
    "Send": (*both[1:], PEER),
    "Recv": (*both[1:], PEER),
}

print("ready", flush=True)
sys.stdin.readline()
called = ["GroupStart", "GroupEnd"]
nccl.ncclGroupStart()
nccl.ncclGroupEnd()
for op, arguments in ARGUMENTS.items():
    for name in (f"nccl{op}", f"nccl{op}Config"):
        if hasattr(nccl, name):
            getattr(nccl, name)(*arguments, communicator, None, None)
            called.append(op.replace("Bcast", "Broadcast"))
print(*called, flush=True)
sys.stdin.readline()

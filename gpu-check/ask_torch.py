"""Usage: ask_torch.py FILE. Writes what PyTorch says of the first device, and imports what jobs will."""

import ctypes
import json
import sys
from pathlib import Path

import lightning  # noqa: F401
import torch
import torch._dynamo

driver = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
free, total = torch.cuda.mem_get_info()
mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
device = {
    "name": torch.cuda.get_device_name(),
    "count": torch.cuda.device_count(),
    "capability": torch.cuda.get_device_capability(),
    "free_bytes": free,
    "total_bytes": total,
    "driver_api": driver.value,
    "torch_cuda": torch.version.cuda,
    "cupti": next((path for path in mapped if Path(path).name.startswith("libcupti")), None),
}
Path(sys.argv[1]).write_text(json.dumps(device))

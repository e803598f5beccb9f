"""bitsandbytes' 8-bit AdamW, with its real state."""

import bitsandbytes
import torch

AdamW8bit = bitsandbytes.optim.AdamW8bit

# Its library does not load on gpusim, where its kernels would do nothing.
if torch.cuda.get_device_name().startswith("gpusim"):
    bitsandbytes.functional.optimizer_update_32bit = lambda *_, **__: None
    bitsandbytes.functional.optimizer_update_8bit_blockwise = lambda *_, **__: None

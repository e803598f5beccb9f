"""Usage: real_kernels.py NAME [--leak]. Loops on NVIDIA's libraries, and prints its results and its peak."""

import json
import sys

import torch
import torch.distributed as dist
from torch import nn

STEPS = 24
torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.LayerNorm(4096), nn.Linear(4096, 1024)).cuda()


def training(model, *shape, batches=None, autocast=False):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step():
        inputs = next(batches) if batches else torch.randn(*shape, device="cuda")
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = (model(inputs).float() - 1).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def inductor():
    return training(torch.compile(mlp()), 512, 1024)


def graph_trees():
    return training(torch.compile(mlp(), mode="reduce-overhead"), 512, 1024)


def cudnn_benchmark():
    torch.backends.cudnn.benchmark = True
    layers = [nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3, stride=2)]
    return training(nn.Sequential(*layers).cuda(), 32, 32, 96, 96)


def attention():
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
    return training(nn.TransformerEncoder(layer, 4).cuda(), 16, 256, 512, autocast=True)


def pinned_loader():
    rows = torch.randn(STEPS * 256, 1024)
    loader = torch.utils.data.DataLoader(rows, batch_size=256, num_workers=2, pin_memory=True)
    return training(mlp(), batches=(batch.cuda(non_blocking=True) for batch in loader))


def start_nccl():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    torch.cuda.set_device(0)


def nccl_ddp():
    start_nccl()
    return training(nn.parallel.DistributedDataParallel(mlp()), 512, 1024)


def nccl_fsdp():
    from torch.distributed.fsdp import fully_shard

    start_nccl()
    model = nn.Sequential(mlp(), mlp())
    for part in (*model, model):
        fully_shard(part)
    return training(model, 512, 1024)


def solvers():
    def step():
        matrix = torch.randn(512, 512, device="cuda")
        spectrum = torch.fft.rfft2(matrix).abs().mean()
        product = torch.sparse.mm(matrix.relu().to_sparse(), matrix).std()
        return (spectrum + product + torch.linalg.eigvalsh(matrix @ matrix.T)[-1]).item()

    return step


def main():
    step = globals()[sys.argv[1]]()
    results, kept = [], []
    for _ in range(STEPS):
        results.append(step())
        if "--leak" in sys.argv:
            kept.append(torch.ones(1 << 20, device="cuda"))  # site
    torch.cuda.synchronize()
    print(json.dumps({"results": results, "peak": torch.cuda.max_memory_allocated()}))
    if dist.is_initialized():
        dist.destroy_process_group()


main()

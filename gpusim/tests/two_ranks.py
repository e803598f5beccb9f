"""Two-rank DistributedDataParallel, on gloo and then on NCCL.

Usage: gpusim/run --devices 2 python two_ranks.py FOLDER
"""

import sys

import torch
import torch.distributed as dist
from torch import nn


def check_collectives(rank: int) -> None:
    total = torch.tensor([rank + 1, 10]).cuda()
    dist.all_reduce(total)
    assert total.tolist() == [3, 20]

    gathered = [torch.empty(1, device="cuda") for _ in range(2)]
    dist.all_gather(gathered, torch.tensor([float(rank)]).cuda())
    assert [part.item() for part in gathered] == [0, 1]

    message = [f"from rank {rank}"]
    dist.broadcast_object_list(message, src=1)
    assert message == ["from rank 1"]

    if dist.get_backend() == "nccl":
        mine = torch.tensor([10 * rank, 10 * rank + 1]).cuda()
        dist.all_to_all_single(total, mine)
        assert total.tolist() == [rank, 10 + rank]
        dist.reduce_scatter_tensor(total[:1], mine)
        assert total[0].item() == 10 + 2 * rank


def train() -> None:
    model = nn.parallel.DistributedDataParallel(nn.Linear(512, 512).cuda())
    for _ in range(3):
        model(torch.randn(4, 512, device="cuda")).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def run_rank(rank: int, folder: str) -> None:
    torch.cuda.set_device(rank)
    for backend in ("gloo", "nccl"):
        dist.init_process_group(backend, f"file://{folder}/{backend}", world_size=2, rank=rank)
        check_collectives(rank)
        train()
        dist.barrier()
        dist.destroy_process_group()
        sys.stdout.write(f"ok {backend} {rank}\n")


if __name__ == "__main__":
    context = torch.multiprocessing.get_context("fork")
    ranks = [context.Process(target=run_rank, args=(rank, sys.argv[1]), daemon=True) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(timeout=45)
    sys.exit(any(process.exitcode != 0 for process in ranks))

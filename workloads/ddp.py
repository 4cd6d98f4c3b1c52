"""Trains a small network with DistributedDataParallel over NCCL, with every rank on the same GPU.

    torchrun --nproc-per-node 2 ddp.py STEPS [STOP_FILE]

NCCL refuses two ranks on one GPU of one host, so each rank pretends to be on a separate host, and the ranks
communicate through the loopback interface. Each step is an NVTX range named train.

With STOP_FILE, the ranks compare their weights every 100 steps and fail if those differ. They end early, and print
"right", once that file exists.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn


def ranks_agree_to_stop(network: nn.Module, stop_file: str) -> bool:
    weights = nn.utils.parameters_to_vector(network.parameters()).detach()
    first_weights = weights.clone()
    dist.broadcast(first_weights, src=0)
    if not torch.equal(weights, first_weights):
        sys.exit("the ranks have different weights")
    votes = torch.tensor([int(os.path.exists(stop_file))], device="cuda")
    dist.all_reduce(votes)
    return votes.item() > 0


def main() -> None:
    os.environ.update(
        NCCL_HOSTID="rank" + os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_NVLS_ENABLE="0"
    )
    torch.cuda.set_device(0)
    dist.init_process_group("nccl")
    network = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)).cuda()
    model = nn.parallel.DistributedDataParallel(network, device_ids=[0])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(64, 256, device="cuda")
    for step in range(int(sys.argv[1])):
        with torch.cuda.nvtx.range("train"):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        if len(sys.argv) > 2 and step % 100 == 99 and ranks_agree_to_stop(network, sys.argv[2]):
            print("the weights are right")
            break
    torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

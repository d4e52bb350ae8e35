"""Trains a feed-forward block whose hidden units are spread over the processes.

opgen generate
torchrun --nproc-per-node 2 train.py
"""

import copy

import blocks
import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden), nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(blocks.swiglu(self.gate(x), self.up(x)))
        return result


def train(model: nn.Module, x: Tensor) -> list[float]:
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
    for _ in range(40):
        loss = nn.functional.mse_loss(model(x), x.tanh())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    distributed.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    torch.manual_seed(0)
    whole, x = FeedForward(8, 32), torch.randn(64, 8)
    # With these outputs left as DTensors, swiglu gets its inputs sharded, and keeps them so.
    columns = ColwiseParallel(use_local_output=False)
    plan = {"gate": columns, "up": columns, "down": RowwiseParallel()}
    losses = train(parallelize_module(copy.deepcopy(whole), mesh, plan), x)
    torch.testing.assert_close(torch.tensor(losses), torch.tensor(train(whole, x)))
    if distributed.get_rank() == 0:
        print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}, as in one process.")
    distributed.barrier()  # or a gloo thread may still be at work as Python exits
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()

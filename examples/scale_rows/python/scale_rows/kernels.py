import torch


def scale_rows(x: torch.Tensor, w: torch.Tensor, out: torch.Tensor) -> None:
    torch.mul(x, w, out=out)

"""Inputs for the detection ops."""

import torch

ISAS = ("portable", "avx2", "avx512")
ORDERS = ("forwards", "backwards")  # in which the host runs the threads of the CUDA kernels
POOLING = {
    "roi_align": (2, True),
    "roi_pool": (),
    "ps_roi_align": (2,),
    "ps_roi_pool": (),
}  # with the arguments after the scale


def corners(count, extent, dtype=torch.float64):
    """Partly outside the image."""
    first = torch.rand(count, 2, dtype=dtype) * extent * 1.1 - extent * 0.2
    return torch.cat([first, first + 1 + torch.rand(count, 2, dtype=dtype) * extent * 0.7], dim=1)


def boxes(count, images, extent, dtype=torch.float64):
    return torch.cat([torch.randint(images, (count, 1)), corners(count, extent, dtype)], dim=1)


def deform_arguments(rng, dtype=torch.float64):
    groups, offset_groups = rng.choice([(1, 1), (2, 1), (1, 3), (2, 3), (6, 2)])
    channels = 6 * rng.choice([1, 7])
    kernel, stride, dilation = ([rng.randint(1, n), rng.randint(1, n)] for n in (3, 2, 2))
    padding, size = [rng.randint(0, 2), rng.randint(0, 2)], [rng.randint(5, 9), rng.randint(5, 9)]
    input = torch.randn(rng.randint(1, 3), channels, *size, dtype=dtype)
    weight = torch.randn(2 * groups, channels // groups, *kernel, dtype=dtype)
    plane = torch.conv2d(input, weight, None, stride, padding, dilation, groups).shape[2:]
    taps = offset_groups * kernel[0] * kernel[1]
    offset = torch.randn(len(input), 2 * taps, *plane, dtype=dtype) * rng.choice([0, 2, 2])
    bias = rng.choice([None, torch.randn(2 * groups, dtype=dtype)])
    mask = rng.choice([None, torch.rand(len(input), taps, *plane, dtype=dtype)])
    return input, offset, weight, bias, stride, padding, dilation, mask


def with_gradients(function, *arguments):
    """The output, then a gradient for each tensor other than boxes."""
    leaves = {
        index: argument.detach().requires_grad_()
        for index, argument in enumerate(arguments)
        if isinstance(argument, torch.Tensor) and argument.dim() != 2
    }
    output = function(*(leaves.get(index, argument) for index, argument in enumerate(arguments)))
    seed = (
        (torch.arange(output.numel(), device=output.device) % 7 - 3)
        .view(output.shape)
        .to(output.dtype)
    )
    return output, *torch.autograd.grad(output, list(leaves.values()), seed)

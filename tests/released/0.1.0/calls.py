"""Prints what the ops of `zoo` give. results.json is its output under the release."""

import json

import torch
import zoo


def numbers(*shape, start=0):
    steps = torch.arange(start, start + torch.Size(shape).numel(), dtype=torch.float64)
    return steps.mul(1.7).sin().view(shape)


def plain(value):
    if isinstance(value, torch.Tensor):
        return {"dtype": str(value.dtype), "strides": value.stride(), "values": value.tolist()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def with_gradients(function, *inputs):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    result = function(*inputs)
    gradients = torch.autograd.grad(result, inputs, numbers(*result.shape, start=40))
    return result, [gradient.tolist() for gradient in gradients]


def in_both_modes(function, *inputs):
    tangents = tuple(tensor.cos() for tensor in inputs)
    return torch.func.jvp(function, inputs, tangents), with_gradients(function, *inputs)


def mutated():
    x, residual = numbers(3, 2).T, numbers(2, 3, start=9)
    zoo.fused_add_rms_norm(x, residual, numbers(3))
    return x, zoo.add_(residual, numbers(3)), residual._version


def under_autocast():
    with torch.autocast("cpu"):
        return zoo.mul(numbers(3).half(), numbers(3).bfloat16())


def refused():
    try:
        zoo.shaped(numbers(2, 4), None, 0)
    except RuntimeError as error:
        return str(error)


results = {
    "scaled_add": in_both_modes(lambda x, y: zoo.scaled_add(x, y, 2), numbers(2, 3), numbers(3)),
    "mul": in_both_modes(zoo.mul, numbers(2, 1), numbers(3, start=5)),
    "exp": in_both_modes(zoo.exp, numbers(3, 2).T),
    "arithmetic": in_both_modes(lambda x: zoo.arithmetic(x, 3, 1.5), numbers(2, 3)),
    "two": in_both_modes(lambda *xs: zoo.two(*xs)[0], numbers(2, 3), numbers(3), numbers(3)),
    "attention": with_gradients(
        lambda *xs: zoo.attention(*xs)[0], *(numbers(1, 2, 3, start=n) for n in range(3))
    ),
    "formulas": with_gradients(zoo.formulas, *(numbers(2, 3, start=n) for n in range(12))),
    "keywords": with_gradients(lambda x: zoo.lambda_(x, 5, lambda_=0.5, on=True), numbers(2)),
    "first_row": with_gradients(zoo.first_row, numbers(2, 3)),
    "vmap": torch.vmap(zoo.two)(numbers(2, 2, 3), numbers(2, 3)),
    "shaped": zoo.shaped(numbers(2, 4), None, 2, [1, 2], flip=True),
    "describe": zoo.describe([1], [0.5], [False, True], "é", 3, 2j, [None], torch.int8),
    "sevens": zoo.sevens([2]),
    "list": zoo.list([numbers(1), numbers(2)]),
    "mutated": mutated(),
    "autocast": under_autocast(),
    "refused": refused(),
}
lines = (f'  "{name}": {json.dumps(plain(value))}' for name, value in results.items())
print("{\n" + ",\n".join(lines) + "\n}")

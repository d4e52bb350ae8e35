import torch

faults = set()
calls = []


def norm(x, w, eps=1e-6):
    calls.append("norm")
    eps = 1e-3 if "large eps" in faults else eps
    squares = x.square().clamp(max=1e4) if "saturates" in faults else x.square()
    return x / (squares.mean(-1, keepdim=True) + eps).sqrt() * w


def plain_norm(x, w, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * w


def norm_backward(grad, x, w, eps):
    calls.append("norm_backward")
    scale = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    y, g = x * scale, grad * w
    of_w = (grad * y).reshape(-1, len(w))[: -1 if "drops a row" in faults else None].sum(0)
    return scale * (g - y * (g * y).mean(-1, keepdim=True)), of_w


def relu(x):
    return x.nan_to_num().clamp(min=0) if "swallows nan" in faults else x.clamp(min=0)


def relu_backward(grad, x):
    return grad * (x >= 0) * (x < (4 if "clips" in faults else torch.inf)) + 100 * (x == 0) * (
        "leaps" in faults
    )


def largest(x):
    return x.amax(1)


def changed(gradient):
    return gradient


def largest_backward(grad, x):
    return changed(torch.zeros_like(x).scatter(1, x.argmax(1, True), grad[:, None]))


def loss(logits, target):
    return logits.logsumexp(1) - logits.gather(1, target[:, None])[:, 0]


def plain_loss(logits, target):
    return torch.nn.functional.cross_entropy(logits, target, reduction="none")


def scale_all_(xs, w):
    plain_scale_all_(xs[:2] if "forgets" in faults else xs, w)


def plain_scale_all_(xs, w):
    for x in xs:
        x.mul_(w)


def project(x, w):
    w = w.detach() if "detaches" in faults else w
    return torch.nn.functional.linear(x, w) * (1.5 if "too large" in faults else 1)


def plain_project(x, w):
    return x @ w.T


def double(x):
    return x.data.mul_(2).clone() if "scribbles" in faults else x + x


def plain_double(x):
    if "reference raises" in faults:
        raise ValueError("no such case")
    if "reference draws" in faults:
        torch.rand(3)
    if "reference detaches" in faults:
        return 2 * x.detach()
    return x.mul_(2) if "reference writes" in faults else 2 * x

"""Fit a rotation to noisy point pairs, by Gauss-Newton."""

import lie
import torch


def fit(points: torch.Tensor, targets: torch.Tensor, steps: int = 10) -> lie.SO3:
    def residuals(step: lie.so3, rotation: lie.SO3) -> torch.Tensor:
        return ((step.exp() @ rotation).act(points) - targets).flatten()

    no_step = lie.so3(points.new_zeros(3))
    rotation = no_step.exp()
    for _ in range(steps):
        jacobian = lie.func.jacrev(residuals)(no_step, rotation)
        step = torch.linalg.solve(jacobian.T @ jacobian, -jacobian.T @ residuals(no_step, rotation))
        rotation = lie.so3(step).exp() @ rotation
    return rotation


if __name__ == "__main__":
    torch.manual_seed(0)
    truth = lie.so3(torch.tensor([0.4, -1.1, 0.8], dtype=torch.float64)).exp()
    points = torch.randn(200, 3, dtype=torch.float64)
    found = fit(points, truth.act(points) + 0.01 * torch.randn_like(points))
    print("found", found.log())
    print(f"error {(truth.inverse() @ found).log().norm():.5f} radians")

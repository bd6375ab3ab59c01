"""Compares Planish with eager PyTorch."""

import numpy as np

import planish
from support import needs

torch = needs.module("torch")


class Calls(torch.nn.Module):
    """A function as a module. `parts` are its submodules, and its first arguments."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(parts)
        self.eval()

    def forward(self, *x):
        return self.function(*self.parts, *x)


def normal(*shape):
    return torch.tensor(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-5, equal_nan=True)


def agree(module, inputs, *calls, **options):
    """Compiles for `inputs`, and runs each of `calls`, or else the inputs themselves."""
    program = planish.compile(module, inputs=inputs, **options)
    for arguments in calls or [inputs]:
        with torch.no_grad():
            assert_same(program(*arguments), module(*arguments))
    return program


def decibels(got, want):
    assert got.shape == want.shape
    return float(10 * torch.log10(want.double().square().sum() / (got - want).double().square().sum()))

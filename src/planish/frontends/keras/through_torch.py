"""Traces a Keras model whose backend is PyTorch, as any other module."""

from typing import Any

import torch

from planish.frontends.keras.registry import Call
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.modules import ModuleModel
from planish.ir.declared import Declared
from planish.ir.graph import Graph


class _Model(torch.nn.Module):
    def __init__(self, model: Any, names: list[str], call: Call) -> None:
        super().__init__()
        self.model = model
        self.names = names
        self.call = call

    def forward(self, **tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.call(self.model, [tensors[name] for name in self.names])


class TorchTrace(Frontend):
    """It leaves out the module's convention, so that the program takes and gives arrays on every backend."""

    def __init__(self, model: Any, types: dict[str, Declared], call: Call) -> None:
        self.name = model.name
        self._module = ModuleModel(_Model(model, list(types), call), types)
        self._module.name = model.name

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        return self._module.declared(request)

    def build(self, request: Request) -> Graph:
        return self._module.build(request)

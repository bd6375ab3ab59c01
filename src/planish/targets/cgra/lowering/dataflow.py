"""Dataflow graphs: what one iteration of a kernel does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from planish.targets.cgra.hardware.limits import Limit
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.operands import Held


@dataclass(frozen=True)
class Use:
    """The result of a node, from `distance` iterations before."""

    node: int
    distance: int = 0


Operand = Use | Held | str  # a constant such as #5, or one of the controller's counters, such as i0


class Edge(NamedTuple):
    """A value that must be routed to a node of `distance` iterations later."""

    source: int
    target: int
    distance: int


class Order(NamedTuple):
    """The target, `distance` iterations later, runs at least `latency` cycles after the source. Nothing is routed."""

    source: int
    target: int
    distance: int
    latency: int


@dataclass
class Node:
    action: Action
    operands: list[Operand]


@dataclass
class Dataflow:
    """The controller counts through `loops`. Each step of the first `launches` of them waits for the array to drain.

    A graph with a RETURN_VOID has no loops, and repeats until that op gets a true operand.
    """

    nodes: list[Node]
    loops: tuple[int, ...] = ()
    launches: int = 0
    orders: tuple[Order, ...] = ()
    shared: int = 0
    """How many of the launch loops are those of the kernel before it. The two take turns in each step of these."""
    limits: tuple[Limit, ...] = ()

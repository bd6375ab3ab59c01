"""From the kernels of a program to functions on HVX registers.

A kernel that computes with floats is lowered twice. The quick form uses qfloat, and says whether it met an infinity, a
NaN or an argument beyond the range of an approximation. Only then does the exact form run, to write each result again.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field

from planish.base.dtypes import I32
from planish.ir.kernel import Function, Reg
from planish.ir.verify import verified
from planish.targets.cpu.device.narrowing import narrowed
from planish.targets.cpu.hexagon.hvx import REPLACEABLE, RegisterBuilder
from planish.targets.cpu.hexagon.legalise import computes_with_floats, legalise
from planish.targets.cpu.hexagon.qfloat import FloatBuilder, IeeeBuilder, QFloatBuilder

_KERNEL = "planish_kernel_"
_EXACT = "_exact"


@dataclass
class Lowered:
    functions: list[Function] = field(default_factory=list)
    quick: list[Function] = field(default_factory=list)
    """Those among them that have float instructions of HVX."""


def is_kernel(function: Function) -> bool:
    return function.name.startswith(_KERNEL)


def lower(functions: Sequence[Function], alignment: int = 1, strict: Set[str] = frozenset()) -> Lowered:
    """The tensors that kernels are given have this alignment. The functions in `strict` get only the exact form."""
    functions = [narrowed(verified(function)) for function in functions]
    with_floats = {function.name for function in functions if computes_with_floats(function)}
    with_floats |= {function.name for function in functions if with_floats & set(function.callees)}
    exact = {name: name + _EXACT for name in with_floats}
    checked = {name: name if name in strict else name + REPLACEABLE for name in with_floats}
    found = Lowered()
    for function in functions:
        name = function.name
        parameters = [x.dtype for x in function.parameters]
        known = alignment if is_kernel(function) else 1
        if name not in with_floats:
            found.functions.append(legalise(FloatBuilder(name, parameters, function.returns), function, checked, known))
            continue
        own_name = name if name in strict and is_kernel(function) else exact[name]
        found.functions.append(legalise(IeeeBuilder(own_name, parameters), function, exact, known))
        if name not in strict:
            same = {callee: callee for callee in with_floats}
            found.quick.append(legalise(QFloatBuilder(name, parameters, I32), function, same, known))
            found.functions.append(found.quick[-1])
            if is_kernel(function):
                found.functions.append(checked_kernel(function, lambda b, special: special))
    routines = {name: build for function in found.functions for name, build in function.callees.items()}
    found.functions += _with_callees([narrowed(build()) for build in routines.values()], functions)
    found.functions = [verified(function) for function in found.functions]
    return found


def _with_callees(routines: list[Function], present: Sequence[Function]) -> list[Function]:
    """The routines that go lane by lane, and the scalar ones that they call."""
    names = {function.name for function in present}
    called = {name: build for routine in routines for name, build in routine.callees.items() if name not in names}
    return routines + (lower([build() for build in called.values()]).functions if called else [])


def checked_kernel(kernel: Function, decide: Callable[[RegisterBuilder, Reg], Reg]) -> Function:
    """Calls the quick form, and then the exact one if need be. `decide` has the last word on that."""
    b = RegisterBuilder(kernel.name + REPLACEABLE, [x.dtype for x in kernel.parameters])
    special = decide(b, b.call(kernel.name, *b.parameters, returns=I32))
    with b.when(special.differs(0), rare=True):
        b.call(kernel.name + _EXACT, *b.parameters)
    return b.function

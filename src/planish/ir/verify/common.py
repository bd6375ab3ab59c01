"""What all the verifiers ask."""

from collections.abc import Iterable, Set

from planish.base.errors import VerificationError
from planish.ir.graph import SEED
from planish.ir.types import TensorType
from planish.symbolic import Symbol, symbols_of


def expect(holds: object, subject: object, fault: str) -> None:
    if not holds:
        raise VerificationError(f"{subject} {fault}")


def expect_bound(used: Set[Symbol], bound: Set[Symbol], subject: object) -> None:
    if not used <= bound:
        raise VerificationError(f"{subject} uses {sorted(map(str, used - bound))} before anything binds that")


def bound_by_caller(inputs: Iterable[TensorType]) -> frozenset[Symbol]:
    return symbols_of(SEED, *(extent for type in inputs for extent in type.shape))

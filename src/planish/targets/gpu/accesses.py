"""What each kernel of a group reads and writes, for the report."""

from planish.ir.loops import Group
from planish.ir.tensors import Tensor
from planish.report.costs import bytes_read, bytes_written
from planish.report.records import Access
from planish.symbolic import Size
from planish.targets.gpu.kernel import CONTROL, Kernel


class GroupAccesses:
    """`temporaries` pass between the group's kernels."""

    def __init__(self, group: Group, temporaries: list[Tensor]) -> None:
        # Equal groups share a plan and its temporaries, though they share no data.
        self._own = {tensor: Tensor(tensor.name, tensor.type) for tensor in temporaries}
        self._read = bytes_read(group)
        self._written = bytes_written(group)

    def of(self, kernel: Kernel, tensors: list[Tensor]) -> Access:
        """`tensors` are the kernel's operands in this launch."""
        reads: dict[Tensor, Size] = {}
        writes: dict[Tensor, Size] = {}
        for operand, tensor in zip(kernel.operands, tensors):
            if tensor is CONTROL:
                continue
            moved, known = (writes, self._written) if operand in kernel.writes else (reads, self._read)
            shown = self._own.get(tensor, tensor)
            moved[shown] = known.get(tensor, shown.type.bytes)
        return Access(reads, writes, kernel.flops)


def on_stand_ins(access: Access, stand_ins: dict[Tensor, Tensor]) -> Access:
    """The same, where some tensors have been copied elsewhere for the kernel."""
    reads = {stand_ins.get(tensor, tensor): size for tensor, size in access.reads.items()}
    writes = {stand_ins.get(tensor, tensor): size for tensor, size in access.writes.items()}
    return Access(reads, writes, access.flops, {stand_in: tensor for tensor, stand_in in stand_ins.items()})


def copying(target: Tensor, source: Tensor) -> Access:
    size = source.type.bytes
    return Access({source: size}, {target: size}, originals={target: source})

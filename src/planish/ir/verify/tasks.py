"""Tasks share nothing but buffers, and each buffer has a name of its own and contents that fit it."""

from planish.base.dtypes import dtype_of
from planish.ir.imperative.routines import Buffer, buffers_of
from planish.ir.imperative.tasks import Task, TaskGraph
from planish.ir.verify.common import expect
from planish.ir.verify.routines import verify_statements


def verify_tasks(graph: TaskGraph) -> None:
    names: set[str] = set()
    for buffer in graph.buffers():
        expect(buffer.name not in names, buffer, "has the name of another buffer")
        names.add(buffer.name)
        _verify_buffer(buffer)
    for buffer in graph.inputs.values():
        expect(buffer.initial is None, buffer, "is an input, and has contents of its own")
    for task in graph.tasks:
        _verify_task(task, len(graph.provenance.operations))


def _verify_buffer(buffer: Buffer) -> None:
    expect(all(isinstance(n, int) and n >= 0 for n in buffer.shape), buffer, "has no fixed shape")
    if buffer.initial is not None:
        fits = dtype_of(buffer.initial.dtype) is buffer.dtype and buffer.initial.size == buffer.size
        expect(fits, buffer, "has contents of another type or size")


def _verify_task(task: Task, operations: int) -> None:
    subject = f"the task {task.name}"
    verify_statements(task.body, subject)
    expect(all(origin < operations for origin in task.origins), subject, "has an unknown origin")
    if convolution := task.convolution:
        operands = {convolution.x.buffer, convolution.w.buffer, convolution.y.buffer}
        expect(operands.issubset(buffers_of(task.body)), subject, "is a convolution of buffers that it never touches")

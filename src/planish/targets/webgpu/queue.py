"""Encodes and submits one program's launches through wgpu."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.targets.gpu.commands import MOST_LAUNCHES, CommandGraph
from planish.targets.gpu.walk import Dispatch, Place
from planish.targets.webgpu.adapter import Gpu
from planish.targets.webgpu.layout import uniform_words, writable_bindings

_UNIFORM_ALIGNMENT = 64  # in words


class WgpuQueue:
    def __init__(self, gpu: Gpu, graph: CommandGraph) -> None:
        self.gpu = gpu
        self.graph = graph
        self.device = gpu.device
        self.usage = gpu.wgpu.BufferUsage
        self.max_groups = gpu.max_groups
        self.max_bytes = gpu.max_bytes
        self.max_steps = gpu.max_steps
        self.times: Array | None = None
        """While profiling: nanoseconds and calls, by command."""
        self._pipelines: dict[int, tuple[Any, Any]] = {}
        self._bind_groups: dict[tuple[Any, ...], Any] = {}
        longest = max(map(uniform_words, graph.kernels), default=1)
        self._stride = math.ceil(longest / _UNIFORM_ALIGNMENT) * _UNIFORM_ALIGNMENT
        entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "uniform", "has_dynamic_offset": True}}
        self._uniform_layout = self.device.create_bind_group_layout(entries=[entry])
        self._uniforms: Any = None
        self._uniform_group: Any = None
        self._staging: Any = None

    def allocate(self, size: int) -> Any:
        self.forget_buffers()
        usage = self.usage.STORAGE | self.usage.COPY_SRC | self.usage.COPY_DST | self.usage.INDIRECT
        return self.device.create_buffer(size=size, usage=usage)

    def forget_buffers(self) -> None:
        """Bind groups would keep alive the buffers that no slot holds any longer."""
        self._bind_groups.clear()

    def write(self, buffer: Any, data: Array) -> None:
        raw = data.reshape(-1).view(np.uint8)
        if raw.size:
            self.device.queue.write_buffer(buffer, 0, np.pad(raw, (0, -raw.size % 4)) if raw.size % 4 else raw)

    def copy(self, target: Any, source: Any) -> None:
        encoder = self.device.create_command_encoder()
        encoder.copy_buffer_to_buffer(source, 0, target, 0, source.size)
        self.device.queue.submit([encoder.finish()])

    def read(self, ranges: Sequence[tuple[Place, int]]) -> list[Array]:
        # A copy must start and end at a whole word.
        spans = [(buffer, start & -4, (start % 4 + size + 3) & -4) for (buffer, start), size in ranges]
        total = max(sum(size for _, _, size in spans), 4)
        if self._staging is None or self._staging.size < total:
            self._staging = self.device.create_buffer(size=total, usage=self.usage.MAP_READ | self.usage.COPY_DST)
        staging = self._staging
        self._staging = None  # after an error it may still be mapped
        encoder = self.device.create_command_encoder()
        starts = np.cumsum([0, *(size for _, _, size in spans)]).tolist()
        for (buffer, start, size), at in zip(spans, starts):
            if size:
                encoder.copy_buffer_to_buffer(buffer, start, staging, at, size)
        self.device.queue.submit([encoder.finish()])
        staging.map_sync("READ", 0, total)
        mapped = np.frombuffer(staging.read_mapped(0, total, copy=False), np.uint8)
        found = [mapped[at + start % 4 :][:size].copy() for ((_, start), size), at in zip(ranges, starts)]
        del mapped
        staging.unmap()
        self._staging = staging
        return found

    def submit(self, batch: list[Dispatch]) -> None:
        if self.times is not None:
            for first in range(0, len(batch), MOST_LAUNCHES):
                self._submit_timed(batch[first : first + MOST_LAUNCHES], self.times)
            return
        self._write_uniforms(batch)
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for number, dispatch in enumerate(batch):
            self._encode(compute, number, dispatch)
        compute.end()
        self.device.queue.submit([encoder.finish()])

    def _submit_timed(self, batch: list[Dispatch], times: Array) -> None:
        """Each launch has a pass of its own, since only passes can be timed."""
        self._write_uniforms(batch)
        count = 2 * len(batch)
        encoder = self.device.create_command_encoder()
        queries = self.device.create_query_set(type="timestamp", count=count)
        for n, dispatch in enumerate(batch):
            stamps = {
                "query_set": queries,
                "beginning_of_pass_write_index": 2 * n,
                "end_of_pass_write_index": 2 * n + 1,
            }
            compute = encoder.begin_compute_pass(timestamp_writes=stamps)
            self._encode(compute, n, dispatch)
            compute.end()
        resolved = self.device.create_buffer(size=8 * count, usage=self.usage.QUERY_RESOLVE | self.usage.COPY_SRC)
        encoder.resolve_query_set(queries, 0, count, resolved, 0)
        self.device.queue.submit([encoder.finish()])
        ticks = self.read([((resolved, 0), 8 * count)])[0].view(np.int64)
        elapsed = np.maximum(ticks[1::2] - ticks[::2], 0) * self.gpu.tick_nanoseconds()
        np.add.at(times, [dispatch.id for dispatch in batch], np.stack([elapsed, self._ran(batch)], 1).astype(np.int64))

    def _ran(self, batch: list[Dispatch]) -> list[bool]:
        """A launch that its gate switched off takes a little time, but is no call."""
        gated = next((dispatch.indirect[0] for dispatch in batch if dispatch.indirect), None)
        words = self.read([((gated, 0), gated.size)])[0].view(np.int32) if gated else np.zeros(0, np.int32)
        return [not d.first_group and (d.indirect is None or words[d.indirect[1] // 4] > 0) for d in batch]

    def _write_uniforms(self, batch: list[Dispatch]) -> None:
        words = np.zeros((len(batch), self._stride), np.int32)
        for row, d in zip(words, batch):
            values = [d.first_group, d.id, *d.arguments, *(offset for _, offset in d.operands)]
            row[: len(values)] = values
        if self._uniforms is None or self._uniforms.size < words.nbytes:
            self._uniforms = self.device.create_buffer(
                size=words.nbytes, usage=self.usage.UNIFORM | self.usage.COPY_DST
            )
            entry = {"binding": 0, "resource": {"buffer": self._uniforms, "offset": 0, "size": 4 * self._stride}}
            self._uniform_group = self.device.create_bind_group(layout=self._uniform_layout, entries=[entry])
        self.write(self._uniforms, words)

    def _encode(self, compute: Any, number: int, dispatch: Dispatch) -> None:
        pipeline, layout = self._pipeline(dispatch.kernel)
        operands = [buffer for buffer, _ in dispatch.operands]
        key = dispatch.kernel, *operands
        if key not in self._bind_groups:
            buffers = dict(zip(self.graph.kernels[dispatch.kernel].bindings, operands))
            entries = [
                {"binding": n, "resource": {"buffer": b, "offset": 0, "size": b.size}} for n, b in buffers.items()
            ]
            self._bind_groups[key] = self.device.create_bind_group(layout=layout, entries=entries)
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, self._bind_groups[key])
        compute.set_bind_group(1, self._uniform_group, [4 * self._stride * number])
        if dispatch.indirect:
            compute.dispatch_workgroups_indirect(*dispatch.indirect)
        else:
            compute.dispatch_workgroups(dispatch.groups)

    def _pipeline(self, number: int) -> tuple[Any, Any]:
        """Made on first use, since many kernels serve only sizes that never come."""
        if number not in self._pipelines:
            shader = self.graph.kernels[number]
            device = self.device
            kinds = ["storage" if writes else "read-only-storage" for writes in writable_bindings(shader)]
            entries = [{"binding": n, "visibility": "COMPUTE", "buffer": {"type": t}} for n, t in enumerate(kinds)]
            layout = device.create_bind_group_layout(entries=entries)
            pipeline = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout, self._uniform_layout]),
                compute={"module": device.create_shader_module(label=shader.name, code=shader.code)},
            )
            self._pipelines[number] = pipeline, layout
        return self._pipelines[number]

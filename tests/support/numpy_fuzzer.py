"""Draws NumPy programs with views and writes, and compares each with its traced form.

Elements are small whole numbers, so every result is exact, and so are the arguments afterwards.
`PYTHONPATH=tests python -m support.numpy_fuzzer FIRST COUNT [TARGET]` runs more seeds than the tests do.
"""

import math
import random
import re
import sys

import numpy as np

import planish

_TYPES = ("float32", "float32", "int32", "float16")
_LARGEST = 1000  # f16 holds every whole number up to twice this


class Draft:
    """A program that grows by statements. NumPy runs each at once, so the next is drawn for the real shapes."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = random.Random(seed)
        self.dtype = self.rng.choice(_TYPES)
        self.shapes = {name: self._shape() for name in ("a", "b")}
        self.is_transposed = self.rng.random() < 0.2
        self.is_symbolic = self.rng.random() < 0.3
        self.lines = []
        self.arrays = self.arguments()
        length = self.rng.randint(3, 9)
        while len(self.lines) < length:
            self._try(self._statement())

    def arguments(self):
        rng = np.random.default_rng(self.seed)
        arrays = {name: rng.integers(-4, 5, shape).astype(self.dtype) for name, shape in self.shapes.items()}
        return arrays | {"a": np.asfortranarray(arrays["a"])} if self.is_transposed else arrays

    def types(self):
        """For `inputs`: the first axis of each argument is a symbol."""
        element = {"float32": "f32", "int32": "i32", "float16": "f16"}[self.dtype]
        sizes = {name: [name.upper(), *map(str, shape[1:])] for name, shape in self.shapes.items()}
        return {name: f"{element}[{','.join(sizes[name])}]" for name in sizes} if self.is_symbolic else None

    def source(self):
        return "\n    ".join(["def program(a, b):", *self.lines, f"return {', '.join(self.arrays)}"])

    def _try(self, line):
        """Keeps a statement that NumPy accepts, and whose results stay exact."""
        arrays = self.arguments()
        try:
            exec("\n".join([*self.lines, line]), {"np": np}, arrays)
        except (ValueError, IndexError, TypeError):
            return
        if all(x.dtype.name != "float64" and x.size < 500 and (abs(x) < _LARGEST).all() for x in arrays.values()):
            self.lines.append(line)
            self.arrays = arrays

    def _shape(self):
        return tuple(self.rng.choice([1, 2, 3, 4, 4, 6]) for _ in range(self.rng.randint(1, 3)))

    def _array(self):
        names = list(self.arrays)
        name = self.rng.choice(names + names[-2:])
        return name, self.arrays[name].shape

    def _basic_key(self, shape):
        parts = []
        for extent in shape[: self.rng.randint(0, len(shape))]:
            start, stop = (self.rng.choice(["", self.rng.randint(-extent, extent)]) for _ in range(2))
            step = self.rng.choice(["", "", -1, 2, -2, 3])
            position = str(self.rng.randint(-extent, max(extent - 1, 0)))
            parts.append(self.rng.choice([position, ":", "::-1", "1:", ":-1", f"{start}:{stop}:{step}"]))
        if self.rng.random() < 0.2:
            parts.insert(self.rng.randint(0, len(parts)), self.rng.choice(["None", "..."]))
        return ", ".join(parts) or "..."

    def _advanced_key(self, x, shape):
        axis = self.rng.randrange(len(shape))
        extent = max(shape[axis], 1)
        positions = [self.rng.randrange(-extent, extent) for _ in range(self.rng.randint(1, 3))]
        return self.rng.choice([f"{x} > 0", ":, " * axis + str(positions), f"{x}.argmax() % {extent}"])

    def _key(self, x, shape):
        return self._basic_key(shape) if self.rng.random() < 0.7 else self._advanced_key(x, shape)

    def _view(self, x, shape):
        """Some of these give a copy, depending on how x lies in memory."""
        order = self.rng.sample(range(len(shape)), len(shape))
        axis = self.rng.randrange(len(shape) or 1)
        divisor = self.rng.choice([n for n in (1, 2, 3, 4, 6) if math.prod(shape) % n == 0])
        return self.rng.choice(
            [
                *(f"{x}[{self._basic_key(shape)}]" for _ in range(5)),
                *(x, f"{x}.T", f"{x}.transpose({order})", f"np.moveaxis({x}, {axis}, -1)", f"np.flip({x}, {axis})"),
                *(f"{x}.reshape({divisor}, -1)", f"{x}.reshape(-1)", f"{x}.ravel()", f"np.expand_dims({x}, {axis})"),
                *(f"np.array_split({x}, 2, {axis})[1]", f"{x}.diagonal()", f"np.broadcast_to({x}, (2, *{x}.shape))"),
                *(f"{x}.astype({x}.dtype, copy=False)", f"np.einsum('...ij->...ji', {x})"),
            ]
        )

    def _copy(self, x, shape):
        axis = self.rng.randrange(len(shape) or 1)
        return self.rng.choice(
            [
                *(f"{x}.copy()", f"{x}.flatten()", f"np.copy({x})", f"+{x}", f"{x}.astype('{self.dtype}')"),
                *(f"{x}[{self._advanced_key(x, shape)}]", f"{x} * 2", f"{x} - {self._operand(shape)}"),
                *(f"{x}.sum({axis}, {x}.dtype)", f"{x}.cumsum({axis}, {x}.dtype)", f"np.sort({x}, {axis})"),
                *(f"np.where({x} > 0, {x}, 1)", f"np.zeros_like({x})", f"np.roll({x}, 1, {axis})", f"{x}.clip(-2, 2)"),
                *(f"np.concatenate([{x}, {x}], {axis})", f"np.stack([{x}, {x}], {axis})", f"np.pad({x}, 1)"),
                *(f"np.tile({x}, 2)", f"np.repeat({x}, 2, {axis})", f"np.take({x}, [0], {axis})", f"np.triu({x})"),
                *(f"{x} @ {x}.mT", f"np.diff({x}, {self.rng.randint(0, 1)})", f"{x}.round()", f"{x}.max({axis})"),
            ]
        )

    def _operand(self, shape):
        """Often a view of the very array that is written."""
        for _ in range(20):
            x, own = self._array()
            found = self.rng.choice([x, self._view(x, own)])
            try:
                if np.broadcast_shapes(shape, eval(found, {"np": np}, self.arrays).shape) == shape:
                    return found
            except (ValueError, IndexError, TypeError):
                continue
        return str(self.rng.randint(-3, 3))

    def _write(self, x, shape):
        key = self._key(x, shape)
        try:
            part = self._operand(eval(f"{x}[{key}]", {"np": np}, self.arrays).shape)
        except (ValueError, IndexError):
            part = "1"
        if key.endswith("> 0"):  # only through a mask does NumPy read what it has just written
            part = f"({part}) * 1"
        whole = self._operand(shape)
        operator = self.rng.choice("+-*")
        return self.rng.choice(
            [
                *[f"{x}[{key}] = {part}", f"{x}[{key}] {operator}= {part}", f"{x} {operator}= {whole}"] * 3,
                *(f"np.maximum({x}, {whole}, out={x})", f"np.copyto({x}, {whole}, where={x} > 0)", f"{x}.sort()"),
                *(f"np.add.at({x}, [0, -1, 0], 1)", f"{x}.fill(3)"),
            ]
        )

    def _statement(self):
        x, shape = self._array()
        if not shape:  # NumPy lets these have an axis 0, and we do not
            return self.rng.choice([f"{x} += 1", f"v{len(self.lines)} = {x}", f"v{len(self.lines)} = {x}[...]"])
        if self.arrays[x].flags.writeable and self.rng.random() < 0.4:
            return self._write(x, shape)
        make = self.rng.choice([self._view, self._view, self._copy])
        return f"v{len(self.lines)} = {make(x, shape)}"


def check(seed, target="reference"):
    """Whether the program ran. It may only be refused for depending on a layout that the trace cannot know."""
    draft = Draft(seed)
    names = {"np": np}
    exec(draft.source(), names)
    theirs, ours = draft.arguments(), draft.arguments()
    wanted = names["program"](**theirs)
    try:
        found = planish.jit(names["program"], target=target, inputs=draft.types())(**ours)
        for got, want in zip([*found, *ours.values()], [*wanted, *theirs.values()], strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    except Exception as error:
        if isinstance(error, planish.PlanishError) and re.search("may not share memory|lies in memory", str(error)):
            return False
        error.add_note(f"seed {seed}, {draft.types() or draft.shapes}, {draft.is_transposed=}\n{draft.source()}")
        raise
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    refused = 0
    for seed in range(first, first + count):
        try:
            refused += not check(seed, *sys.argv[3:])
        except Exception as error:
            print(f"{type(error).__name__}: {str(error)[:400]}", *getattr(error, "__notes__", ()), sep="\n", flush=True)
    print(f"{refused} of {count} were refused")

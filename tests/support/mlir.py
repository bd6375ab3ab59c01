"""Runs MLIR three ways: on Planish's targets, and on LLVM's own runner as the oracle."""

import re
import subprocess
from pathlib import Path

import numpy as np

import planish
from support import needs

EXAMPLES = Path(__file__).parents[2] / "examples" / "mlir"
_PASSES = (
    "convert-linalg-to-loops expand-strided-metadata lower-affine convert-scf-to-cf convert-math-to-llvm "
    "convert-arith-to-llvm finalize-memref-to-llvm convert-func-to-llvm convert-cf-to-llvm reconcile-unrealized-casts"
)


def compiled(text, target="cpu", **options):
    return planish.compile(planish.Source(text, "mlir"), target=target, cache=False, **options)


def tasks_of(program):
    return program.report.to_dict()["tasks"]


def lowerings(program):
    return [task["lowering"] for task in tasks_of(program)]


def random_feeds(program, seed=0, low=-9, high=9):
    rng = np.random.default_rng(seed)
    return {
        name: (rng.uniform(low, high, t.shape) if t.dtype.is_float else rng.integers(low, high, t.shape)).astype(
            t.dtype.numpy
        )
        for name, t in program.inputs.items()
    }


def by_llvm(text, feeds):
    """Every argument of the last function, all memrefs, after mlir-cpu-runner has called it."""
    opt, runner = needs.program("mlir-opt-19"), needs.program("mlir-cpu-runner-19")
    name, signature = re.findall(r"func\.func @(\w+)\(([^)]*)\)", text)[-1]
    types = re.findall(r"memref<[^>]*>", signature)
    lines, body = [text, "llvm.func @write(i32, !llvm.ptr, i64) -> i64"], ["%out = arith.constant 1 : i32"]
    for n, (array, type) in enumerate(zip(feeds.values(), types, strict=True)):
        lines.append(f'memref.global @g{n} : {type} = dense<"0x{array.tobytes().hex()}">')
        body.append(f"%a{n} = memref.get_global @g{n} : {type}")
    body.append(f"func.call @{name}({', '.join(f'%a{n}' for n in range(len(types)))}) : ({', '.join(types)}) -> ()")
    for n, (array, type) in enumerate(zip(feeds.values(), types)):
        body += [
            f"%i{n} = memref.extract_aligned_pointer_as_index %a{n} : {type} -> index",
            f"%w{n} = arith.index_cast %i{n} : index to i64",
            f"%p{n} = llvm.inttoptr %w{n} : i64 to !llvm.ptr",
            f"%n{n} = arith.constant {array.nbytes} : i64",
            f"%r{n} = llvm.call @write(%out, %p{n}, %n{n}) : (i32, !llvm.ptr, i64) -> i64",
        ]
    data = "\n".join([*lines, "func.func @main() {", *body, "return", "}"]).encode()
    # Only these divisions need arith-expand, which loses the sign of a zero in maximumf.
    expand = ["--arith-expand"] * bool(re.search(r"arith\.(ceil|floor)div", text))
    for command in (
        [opt, *expand, *(f"--{p}" for p in _PASSES.split())],
        [runner, "-e", "main", "-entry-point-result=void"],
    ):
        done = subprocess.run(command, input=data, capture_output=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr.decode()
        data = done.stdout
    found = {}
    for argument, array in feeds.items():
        found[argument], data = (
            np.frombuffer(data[: array.nbytes], array.dtype).reshape(array.shape),
            data[array.nbytes :],
        )
    return found


def assert_same(found, expected):
    """Equal element by element, down to the signs of zeros; any NaN equals any other."""
    for name, array in found.items():
        np.testing.assert_array_equal(array, expected[name], err_msg=name, strict=True)
        if array.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(array) & (array == 0), np.signbit(expected[name]) & (array == 0))


def check(text, feeds=None, seed=0, **options):
    """The simulator, the CPU and the interpreter must all give what LLVM does. Returns the CGRA's program."""
    program = compiled(text, "cgra", **options)
    feeds = random_feeds(program, seed) | (feeds or {})
    expected = by_llvm(text, feeds)
    for each in (program, compiled(text), compiled(text, "reference")):
        assert_same(feeds | each.run(feeds), expected)
    return program


def function(arguments, body):
    """`arguments` is like "A 3x4xi32, B 4xi32". In `body`, $A stands for the type of %A."""
    types = {name: f"memref<{type}>" for name, type in map(str.split, arguments.split(","))}
    body = re.sub(r"\$(\w+)", lambda match: types[match[1]], body)
    return f"func.func @f({', '.join(f'%{name}: {type}' for name, type in types.items())}) {{\n{body}\nreturn\n}}"


def matmul(m, k, n, type="i32", before=""):
    body = f"{before}\nlinalg.matmul ins(%A, %B : $A, $B) outs(%C : $C)"
    return function(f"A {m}x{k}x{type}, B {k}x{n}x{type}, C {m}x{n}x{type}", body)


def zero_fill(type="i32", name="C"):
    zero = "0.0" if type.startswith("f") else "0"
    return f"%zero = arith.constant {zero} : {type}\nlinalg.fill ins(%zero : {type}) outs(%{name} : ${name})"

"""Seeded random loop nests in MLIR. The buffers are small, so iterations often meet at one address."""

import random
from itertools import count

from support.mlir import function

_SIZE = 24


class _Writer:
    def __init__(self, seed):
        self.random, self.serials, self.lines = random.Random(seed), count(), []
        self.type = self.random.choice(["i32", "i32", "f32"])
        self.is_affine = seed % 2 == 0

    def emit(self, text):
        self.lines.append(f"{(name := f'%v{next(self.serials)}')} = {text}")
        return name

    def index(self, number):
        return self.emit(f"arith.constant {number} : index")

    def constant(self):
        return self.emit(f"arith.constant {self.random.randint(-3, 4)}{'.5' * (self.type == 'f32')} : {self.type}")

    def integer(self, value):
        return value if self.type == "i32" else self.emit(f"arith.bitcast {value} : f32 to i32")

    def below(self, value, mask):
        low = self.emit(f"arith.andi {self.integer(value)}, {self.emit(f'arith.constant {mask} : i32')} : i32")
        return self.emit(f"arith.index_cast {low} : i32 to index")

    def place(self, counters, values):
        buffer, r = self.random.choice("ABBC"), self.random
        if r.random() < 0.15:
            return f"%{buffer}[{self.below(r.choice(values), 7)}] : ${buffer}"
        terms = " + ".join([*(f"d{d} * {r.choice([0, 0, 1, 1, -1, 2])}" for d in range(len(counters))), "12"])
        terms = f"({terms} + {r.randint(-1, 1)}) mod {_SIZE}" if len(counters) > 1 else f"{terms} + {r.randint(-1, 1)}"
        dimensions = ", ".join(f"d{d}" for d in range(len(counters)))
        at = self.emit(f"affine.apply affine_map<({dimensions}) -> ({terms})>({', '.join(counters)})")
        return f"%{buffer}[{at}] : ${buffer}"

    def compare(self, values):
        a, b = self.random.choice(values), self.random.choice(values)
        return self.emit(f"arith.{'cmpi slt' if self.type == 'i32' else 'cmpf olt'}, {a}, {b} : {self.type}")

    def arithmetic(self, values):
        names = ["addi", "subi", "muli", "xori", "maxsi"] if self.type == "i32" else ["addf", "subf", "mulf"]
        a, b = values[-1], self.random.choice(values)
        if self.random.random() < 0.15:
            return self.emit(f"arith.select {self.compare(values)}, {a}, {b} : {self.type}")
        return self.emit(f"arith.{self.random.choice(names)} {a}, {b} : {self.type}")

    def statements(self, counters, values):
        values.append(self.emit(f"memref.load {self.place(counters, values)}"))
        values.append(self.arithmetic(values))
        if self.random.random() < 0.7:
            self.lines.append(f"memref.store {values[-1]}, {self.place(counters, values)}")

    def region(self, head, counters, values, depth, terminator):
        self.lines.append(head)
        inner = self.block(counters, list(values), depth)
        self.lines += [f"{terminator} {inner} : {self.type}", "}"]

    def loop(self, counters, values, depth):
        r, n, type = self.random, next(self.serials), self.type
        start, stop, step = r.choice([0, 0, 1]), r.randint(1, 4), r.choice([1, 1, 2])
        if self.is_affine:
            stop = f"affine_map<(d) -> (d)>({counters[-1]})" if counters and r.random() < 0.25 else stop
            head, end = f"affine.for %i{n} = {start} to {stop} step {step}", "affine.yield"
        else:
            stop = self.below(r.choice(values), 3) if r.random() < 0.4 else self.index(stop)
            head, end = f"scf.for %i{n} = {self.index(start)} to {stop} step {self.index(step)}", "scf.yield"
        head = f"%r{n} = {head} iter_args(%a{n} = {r.choice(values)}) -> ({type}) {{"
        self.region(head, [*counters, f"%i{n}"], [*values, f"%a{n}"], depth - 1, end)
        return f"%r{n}"

    def branch(self, counters, values, depth):
        n = next(self.serials)
        if self.is_affine:
            head = f"affine.if affine_set<(d) : (d - 1 >= 0)>({self.random.choice(counters)})"
        else:
            head = f"scf.if {self.compare(values)}"
        end = "affine.yield" if self.is_affine else "scf.yield"
        self.region(f"%r{n} = {head} -> ({self.type}) {{", counters, values, depth - 1, end)
        self.region("else {", counters, values, 0, end)
        return f"%r{n}"

    def countdown(self, counters, values, depth):
        n, type = next(self.serials), self.type
        start, zero, one = self.below(self.random.choice(values), 3), self.index(0), self.index(1)
        self.lines += [
            f"%r{n}:2 = scf.while (%k{n} = {start}, %a{n} = {values[-1]}) : (index, {type}) -> (index, {type}) {{",
            f"%go{n} = arith.cmpi sgt, %k{n}, {zero} : index",
            f"scf.condition(%go{n}) %k{n}, %a{n} : index, {type}",
            f"}} do {{ ^bb0(%j{n}: index, %b{n}: {type}):",
        ]
        inner = self.block([*counters, f"%j{n}"], [*values, f"%b{n}"], depth - 1)
        self.lines += [f"scf.yield {self.emit(f'arith.subi %j{n}, {one} : index')}, {inner} : index, {type}", "}"]
        return f"%r{n}#1"

    def block(self, counters, values, depth):
        r = self.random
        if depth <= 0 or r.random() < 0.4:
            self.statements(counters, values)
        for _ in range(r.choice([1, 1, 1, 1, 2]) if depth > 0 else 0):
            kinds = [self.loop, self.loop, self.branch, *[self.countdown] * (not self.is_affine)]
            values.append(r.choice(kinds)(counters, values, depth))
        if r.random() < 0.3:
            self.statements(counters, values)
        return values[-1]


def random_nest(seed):
    """Even seeds are affine; odd ones have loops and branches that depend on data."""
    writer = _Writer(seed)
    values = [writer.constant(), writer.constant()]
    for _ in range(writer.random.choice([1, 1, 2])):
        values.append(writer.loop([], values, writer.random.choice([1, 2, 2, 3])))
        writer.lines.append(f"memref.store {values[-1]}, {writer.place([], values)}")
    return function(", ".join(f"{name} {_SIZE}x{writer.type}" for name in "ABC"), "\n".join(writer.lines))


def random_affine_nest(seed):
    """As PolyBench's: loops side by side, some triangular, over matrices that most iterations touch apart."""
    r, lines, serials = random.Random(seed), [], count()

    def emit(text):
        lines.append(f"{(name := f'%v{next(serials)}')} = {text}")
        return name

    def place(counters, buffers):
        buffer = r.choice(buffers)
        index = [r.choice(counters) + r.choice(["", "", "", " + 1"]) for _ in range(2)]
        if len(counters) > 1 and r.random() < 0.6:
            index = r.sample(counters, 2)
        return f"%{buffer}[{', '.join(index)}] : ${buffer}"

    def update(counters, values):
        value = emit(f"affine.load {place(counters, 'ABCDD')}")
        other = r.choice(values) if values and r.random() < 0.5 else emit(f"affine.load {place(counters, 'DDDA')}")
        value = emit(f"arith.{r.choice(['muli', 'muli', 'subi'])} {value}, {other} : i32")
        target = place(counters, "ABC")
        if r.random() < 0.6:
            value = emit(f"arith.addi {emit(f'affine.load {target}')}, {value} : i32")
        lines.append(f"affine.store {value}, {target}")
        return value

    def loop(counters, values, depth):
        counter, start, stop = f"%i{next(serials)}", 0, r.choice([5, 8, 9])
        if counters and r.random() < 0.2:
            start = f"affine_map<(d) -> (d)>({r.choice(counters)})"
        elif counters and r.random() < 0.3:
            stop = f"affine_map<(d) -> (d)>({r.choice(counters)})"
        head, inner = f"affine.for {counter} = {start} to {stop}", [*counters, counter]
        if values and r.random() < 0.3:
            total = f"%a{next(serials)}"
            result = emit(f"{head} iter_args({total} = {r.choice(values)}) -> (i32) {{")
            last = block(inner, [*values, total], depth)
            lines.append(f"affine.yield {emit(f'arith.addi {total}, {last} : i32')} : i32")
            values.append(result)
        else:
            lines.append(head + " {")
            block(inner, list(values), depth)
        lines.append("}")

    def block(counters, values, depth):
        if depth and r.random() < 0.4:
            values.append(emit(f"affine.load {place(counters, 'DDA')}"))
        for _ in range(r.choice([1, 1, 2]) if depth else 0):
            loop(counters, values, r.choice([0, depth - 1, depth - 1]))
        return update(counters, values) if not depth or r.random() < 0.2 else (values or [None])[-1]

    loop([], [], r.choice([1, 2, 2]))
    return function(", ".join(f"{name} 11x11xi32" for name in "ABCD"), "\n".join(lines))

"""A CPU compilation as part of a package. These keys are a file format: add to them, and never change one."""

from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES
from planish.frontends.convention import Convention
from planish.ir.declared import Declared
from planish.report.report import Report
from planish.runtime.compiled import Compiled
from planish.runtime.cpu.artifact import Artifact, CacheCells, Fault, HostTable, Output
from planish.runtime.cpu.native import NativeExecutable
from planish.runtime.package import Package
from planish.runtime.signature import Signature

Data = dict[str, Any]


def type_to_data(type: Declared | None) -> Any:
    return None if type is None else [type.dtype.name, type.shape]


def type_from_data(data: Any) -> Any:
    if data is None:
        return None
    dtype, shape = data
    return Declared(DTYPES[dtype], None if shape is None else tuple(shape))


def artifact_of(compiled: Compiled) -> Artifact:
    assert isinstance(compiled.executable, NativeExecutable)
    return compiled.executable.artifact


def store(compiled: Compiled, package: Package) -> Data:
    """Adds the blobs to the package, and gives the description that `restore` takes."""
    artifact = artifact_of(compiled)
    signature = compiled.executable.signature
    host = artifact.host
    return {
        "inputs": {name: type_to_data(type) for name, type in signature.inputs.items()},
        "outputs": {name: type_to_data(type) for name, type in signature.outputs.items()},
        "convention": compiled.convention.to_data() if compiled.convention else None,
        "metadata": compiled.metadata,
        "report": package.add(compiled.report.to_bytes()),
        "triple": artifact.triple,
        "processor": artifact.processor,
        "features": artifact.features,
        "objects": [package.add(code) for code in artifact.objects],
        "routines": {name: package.add(code) for name, code in artifact.routines.items()},
        "weights": package.add(artifact.weights),
        "host": {
            "table": package.add(host.table),
            "frame": package.add(host.frame),
            "start": host.start,
            "first_slot": int(host.first_slot),
            "slots": host.slots,
            "launches": host.launches,
            "kernels": host.kernels,
            "symbols": host.symbols,
            "inputs": host.inputs,
            "outputs": [[o.dtype, o.shape, o.cell, o.provided] for o in host.outputs],
            "faults": [[at, f.places, f.message, f.shown, f.broadcasting] for at, f in host.faults.items()],
            "uses_seed": host.uses_seed,
            "caches": [[c.inputs, c.outputs, c.axis, c.past_capacity, c.capacity, c.is_in_place] for c in host.caches],
            "optional": [[at, hex(mask)] for at, mask in host.optional.items()],
            "idle": host.idle,
        },
    }


def restore(data: Data, package: Package, threads: int | None) -> Compiled:
    """Only the weights go on sharing the package's memory."""
    blobs = package.blobs
    host = data["host"]
    table = HostTable(
        table=blobs[host["table"]].view(np.int32).copy(),
        frame=blobs[host["frame"]].view(np.int64).copy(),
        start=host["start"],
        first_slot=host["first_slot"],
        slots=host["slots"],
        launches=host["launches"],
        kernels=host["kernels"],
        symbols=host["symbols"],
        inputs=host["inputs"],
        outputs=[Output(*fields) for fields in host["outputs"]],
        faults={at: Fault(*fields) for at, *fields in host["faults"]},
        uses_seed=host["uses_seed"],
        caches=[CacheCells(*fields) for fields in host.get("caches", [])],
        optional={at: int(mask, 16) for at, mask in host.get("optional", [])},
        idle=host.get("idle", []),
    )
    artifact = Artifact(
        triple=data["triple"],
        processor=data["processor"],
        features=data["features"],
        objects=[blobs[number].tobytes() for number in data["objects"]],
        routines={name: blobs[number].tobytes() for name, number in data["routines"].items()},
        host=table,
        weights=blobs[data["weights"]],
    )
    inputs = {name: type_from_data(type) for name, type in data["inputs"].items()}
    outputs = {name: type_from_data(type) for name, type in data["outputs"].items()}
    return Compiled(
        NativeExecutable(artifact, Signature(inputs, outputs), threads),
        Report.from_bytes(blobs[data["report"]].tobytes()),
        Convention.from_data(data["convention"]) if data["convention"] else None,
        data["metadata"],
    )

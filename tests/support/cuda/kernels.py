"""Compiles a kernel's optimised LLVM IR for the host, with NVPTX's intrinsics sent to threads.c."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import llvmlite.binding as llvm

from support import needs

# In the order of threads.c's enum.
_WARP_OPS = [
    "shfl.sync.bfly.f32",
    *(f"ldmatrix.sync.aligned.m8n8.x{n}.b16.p3" for n in (2, 4)),
    "mma.m16n8k16.row.col.f32.f32",
    "mma.m16n8k16.row.col.bf16",
    "mma.m16n8k8.row.col.tf32",
    *(f"mma.m16n8k32.row.col.{types}" for types in ("s8", "s8.u8", "u8.s8", "u8")),
]
_PLAIN = {
    "read.ptx.sreg.tid.x": "model_thread",
    "read.ptx.sreg.ctaid.x": "model_block",
    "barrier.cta.sync.aligned.all": "model_barrier",
    "f2tf32.rna": "model_tf32",
}
_TYPE = r"<\d+ x \w+>|\{[^}]*\}|ptr addrspace\(3\)|ptr|i32|float|void"
_serials = count()


@cache
def _runtime():
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "threads.so"), Path(__file__).with_name("threads.c")
        compiler = needs.program("cc", "gcc", "clang")
        subprocess.run([compiler, "-O2", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        runtime = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    runtime.model_launch.restype = ctypes.c_char_p
    return runtime


@cache
def _host():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, features = llvm.Target.from_default_triple(), llvm.get_host_cpu_features().flatten()
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features, opt=1, reloc="pic", codemodel="small")
    return machine, llvm.create_lljit_compiler(use_jit_link=True)


def _adaptor(match):
    returns, name, types = re.findall(_TYPE, match[1])[0], match[2], re.findall(_TYPE, match[3])
    if name in _PLAIN:
        return f"declare {returns} @llvm.nvvm.{name}({', '.join(types)})"
    lines = [f"define {returns} @llvm.nvvm.{name}({', '.join(f'{t} %a{n}' for n, t in enumerate(types))}) {{"]
    lines += [f"%in = alloca [{len(types)} x i64]", "%out = alloca [4 x i32]"]
    for n, type in enumerate(types):
        lines += [f"%p{n} = getelementptr i64, ptr %in, i32 {n}", f"store i64 0, ptr %p{n}"]
        lines += [f"store {type} %a{n}, ptr %p{n}"]
    lines += [f"call void @model_warp_op(i32 {_WARP_OPS.index(name)}, ptr %in, ptr %out)"]
    return "\n".join([*lines, f"%r = load {returns}, ptr %out", f"ret {returns} %r", "}"])


class HostKernel:
    def __init__(self, text):
        _runtime()
        machine, engine = _host()
        self.name, parameters = re.search(r"define ptx_kernel void @(\w+)\((.*)\)", text).groups()
        types = re.findall(r"(?:^|, )(ptr|i32)\b", parameters)
        self.parameter_bytes = [8 if type == "ptr" else 4 for type in types]
        text = re.sub(r"^target .*|ptx_kernel ", "", text, flags=re.M)
        text = re.sub(r"^declare (.*) @llvm\.nvvm\.([\w.]+)\((.*)\).*", _adaptor, text, flags=re.M)
        text = re.sub(r"@llvm\.nvvm\.([\w.]+)", lambda m: "@" + _PLAIN.get(m[1], f"model.{m[1]}"), text)
        text = re.sub(r"(@shared\d+ =) internal", r"\1", text)
        shared = {name: int(size) for name, size in re.findall(r"@(shared\d+) = .*global \[(\d+) x i8\]", text)}
        entry = ["declare void @model_warp_op(i32, ptr, ptr)", "define void @model_entry(ptr %values) {"]
        for n, type in enumerate(types):
            entry += [f"%c{n} = getelementptr ptr, ptr %values, i32 {n}", f"%p{n} = load ptr, ptr %c{n}"]
            entry += [f"%a{n} = load {type}, ptr %p{n}"]
        entry += [f"call void @{self.name}({', '.join(f'{t} %a{n}' for n, t in enumerate(types))})", "ret void", "}"]
        module = llvm.parse_assembly("\n".join([text, *entry]), llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        builder = llvm.JITLibraryBuilder().add_current_process().add_object_img(machine.emit_object(module))
        for symbol in ("model_entry", *shared):
            builder.export_symbol(symbol)
        self._library = builder.link(engine, f"kernel{next(_serials)}")
        self._shared = (ctypes.c_void_p * (len(shared) + 1))(*(self._library[name] for name in shared))
        self._sizes = (ctypes.c_int * len(shared))(*shared.values())

    def launch(self, values, blocks, threads):
        """`values` are the bytes of each parameter."""
        cells = [ctypes.create_string_buffer(value, 8) for value in values]
        pointers = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        entry = ctypes.c_void_p(self._library["model_entry"])
        fault = _runtime().model_launch(entry, pointers, blocks, threads, self._shared, self._sizes)
        assert fault is None, f"{self.name}: {fault.decode()}"

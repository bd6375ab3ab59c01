"""What `planish build --format web` writes, run in Chromium at a browser's default limits."""

import json

import numpy as np
import pytest
from support import needs
from support.graphs import Built, assert_close, weights
from support.scalar_cases import assert_same_numbers, float_cases, integer_cases
from support.served_page import run_script

import planish
from planish import operators as ops
from planish.base.dtypes import DTYPES, dtype_of

PRELUDE = """
import { load, ARRAY_TYPES } from "./FIRST/planish.js";
const device = await (await navigator.gpu.requestAdapter()).requestDevice();
const open = (name) => load({ device, url: name });
const unpacked = ({ dtype, shape, hex }) => ({ data: new ARRAY_TYPES[dtype](Uint8Array.fromHex(hex).buffer), shape });
const packed = ({ data, shape }) => ({ hex: new Uint8Array(data.buffer).toHex(), shape });
const each = (object, change) => Object.fromEntries(Object.entries(object).map(([name, x]) => [name, change(x)]));
const refusal = async (work) => { try { await work(); } catch (e) { return `${e.name}: ${e.message}`; } };
"""
RUN_ALL = """
export default async function () {
  const results = {};
  for (const [name, calls] of Object.entries(CALLS)) {
    const program = await open(name);
    const outputs = await Promise.all(calls.map((feeds) => program.run(each(feeds, unpacked), { seed: 7 })));
    results[name] = outputs.map((output) => each(output, packed));
  }
  return results;
}
"""


def export(model, folder):
    program = model if isinstance(model, planish.Program) else planish.compile(model, target="webgpu")
    program.whole().executable.export("web", folder)
    return program


def in_browser(folder, first, script):
    return run_script(needs.program("chromium"), folder, PRELUDE.replace("FIRST", first) + script)


def run_all(folder, programs, calls):
    """For each name, the outputs of each of its calls."""

    def packed(x):
        return {"dtype": dtype_of(x.dtype).name, "shape": x.shape, "hex": x.tobytes().hex()}

    def unpacked(declared, hex, shape):
        return np.frombuffer(bytes.fromhex(hex), declared.dtype.numpy).reshape(shape)

    sent = {
        name: [{k: packed(np.asarray(x)) for k, x in feeds.items()} for feeds in each] for name, each in calls.items()
    }
    found = in_browser(folder, next(iter(calls)), RUN_ALL.replace("CALLS", json.dumps(sent)))
    return {
        name: [{k: unpacked(programs[name].outputs[k], **x) for k, x in outputs.items()} for outputs in each]
        for name, each in found.items()
    }


def every_schedule(x, n):
    y = ops.layer_norm(ops.gelu(ops.matmul(x, weights(5, 24))))
    order = ops.argsort(x, 0)
    places = [ops.reshape(order, (order.size,)) & 3]
    flat = ops.reshape(x, (x.size,))

    def body(i, state):
        (halved,) = ops.cond(ops.reduce("max", state[1]) > 2, lambda: [state[1] * 0.5], lambda: [state[1] + 1])
        return [ops.sizes(i + 1) < n, halved], [halved > 1]

    state, items = ops.loop(None, [n > 0, flat], body, conditional=True)
    return [
        ops.matmul(ops.softmax(ops.matmul(y, ops.transpose(y))), y),
        ops.cumulate("add", x, 0),
        ops.reduce("add", x * x),
        ops.scatter(weights(4), places, flat),
        ops.scatter(weights(4), places, flat * flat, 0, "add"),
        ops.cast(ops.narrow(flat, 0, 0, ops.read_size(n, at_least_zero=True)), DTYPES["f16"]),
        state[1],
        items[0],
    ]


def test_kernels_and_a_solve_agree_with_the_cpu(tmp_path):
    sparse = needs.module("scipy.sparse")
    rng, side = np.random.default_rng(0), sparse.diags_array([-1, 2.01, -1], offsets=[-1, 0, 1], shape=(12, 12))
    matrix = sparse.csr_array(sparse.kronsum(side, side), dtype=np.float32)
    b = rng.standard_normal(144, np.float32)
    cpu, solver = (planish.jit(lambda b: planish.sparse.pcg(matrix, b), target=t).compile(b) for t in ("cpu", "webgpu"))
    scalars = {
        "unary": float_cases(1),
        "binary": float_cases(2),
        "i8": integer_cases("i8"),
        "i64": integer_cases("i64"),
    }
    models = {name: case[0] for name, case in scalars.items()} | {"mixed": Built(every_schedule, ["f32[T,5]", "i64"])}
    calls = {name: [case[1]] for name, case in scalars.items()} | {"solve": [{"b": b}]}
    calls["mixed"] = [{"x0": rng.standard_normal((t, 5), np.float32), "x1": n} for t, n in [(3, 0), (70, 21), (9, 4)]]
    programs = {name: export(model, tmp_path / name) for name, model in (models | {"solve": solver}).items()}
    found = run_all(tmp_path, programs, calls)

    for name, model in models.items():
        for feeds, outputs in zip(calls[name], found[name], strict=True):
            wanted = planish.compile(model, target="reference").run(feeds)
            for n, (key, want) in enumerate(wanted.items()):
                if name in scalars:
                    assert_same_numbers(scalars[name][2][n], outputs[key], want, feeds)
                else:
                    assert_close(outputs[key], want)
    (got,), want = found["solve"], cpu(b)
    assert got["converged"] and abs(got["iterations"] - want.iterations) <= 1 and got["residual"] < 2e-5
    assert_close(got["x"], want.x, 1e-4)


MIXING = """
export default async function () {
  const [program, reader] = [await open("loop"), await open("reader")];
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const mine = device.createBuffer({ size: 16, usage: STORAGE | COPY_SRC | COPY_DST });
  const result = device.createBuffer({ size: 16, usage: MAP_READ | COPY_DST });
  const code = `@group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) { x[i] = f32(i + 1); }`;
  const module = device.createShaderModule({ code });
  const pipeline = device.createComputePipeline({ layout: "auto", compute: { module } });
  const entries = [{ binding: 0, resource: { buffer: mine } }];

  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(1);
  pass.end();
  const once = program.encode(encoder, { x0: { buffer: mine, shape: [4] }, x1: { data: [3, 2, 1, 0] } });
  program.encode(encoder, { x0: once.y0, x1: { data: [0, 0, 1, -1] } }, { outputs: { y0: mine } });
  encoder.copyBufferToBuffer(mine, 0, result, 0, 16);
  device.queue.submit([encoder.finish()]);
  await program.check();
  await result.mapAsync(GPUMapMode.READ);

  const x0 = { data: [1, 2], shape: [2] };
  const refusals = [
    await refusal(() => program.run({ x0, x1: { data: [0, 0, 0, 2] } })),
    await refusal(() => program.run({ x0, x1: { data: [0, 0, 0, 0.5] } })),
    await refusal(() => program.run({ x0: { data: [1], shape: [1, 1] }, x1: { data: [0, 0, 0, 0] } })),
    await refusal(() => program.run({ x0 })),
    await refusal(() => reader.encode(device.createCommandEncoder(), { x0: { data: [2] } })),
    await refusal(() => {
      const encoder = device.createCommandEncoder();
      program.encode(encoder, { x0, x1: { data: [0, 0, 0, -3] } });
      device.queue.submit([encoder.finish()]);
      return program.check();
    }),
  ];
  const mixed = [...new Float32Array(result.getMappedRange())];

  const frame = document.body.appendChild(document.createElement("iframe"));
  frame.src = "reader/index.html";
  const until = async (test) => { while (!test()) await new Promise((done) => setTimeout(done, 20)); };
  const shown = () => frame.contentDocument.querySelector("#result")?.textContent ?? "Loading";
  await until(() => !shown().startsWith("Loading"));
  frame.contentDocument.querySelector("button").click();
  await until(() => shown() !== "Running");

  device.destroy();
  refusals.push(await refusal(() => reader.run({ x0: { data: [2] } })));
  return { mixed, refusals, page: shown() };
}
"""


def test_the_module_mixes_with_a_callers_passes_and_refuses_clearly(tmp_path):
    def doubling(x, places):
        def body(i, state):
            return [ops.reduce("max", state[1]) < 10, state[1] * 2], []

        return ops.loop(9, [ops.constant(True), ops.gather(x, [places])], body, conditional=True)[0][1]

    export(Built(doubling, ["f32[N]", "i64[4]"]), tmp_path / "loop")
    export(Built(lambda n: ops.iota(ops.read_size(n, at_least_zero=True) + 2), ["i64"]), tmp_path / "reader")
    found = in_browser(tmp_path, "loop", MIXING)
    assert found["mixed"] == [64, 64, 48, 16]
    assert "y0 [3]: 0, 1, 2" in found["page"]
    expected = [
        "index 2 is out of range",
        "must be i64",
        "must be f32[N]",
        "missing input 'x1'",
        "use run()",
        "index -3",
        "lost",
    ]
    for refusal, part in zip(found["refusals"], expected, strict=True):
        assert refusal.startswith("PlanishError") and part in refusal


@pytest.mark.slow
def test_minilm_at_two_lengths_agrees_with_the_cpu(tmp_path, cli):
    model = needs.hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    assert cli("build", model, "--target", "webgpu", "--format", "web", "-o", tmp_path / "minilm").status == 0
    cpu, tokens = planish.compile(model), [np.random.default_rng(0).integers(1000, 20000, (1, n)) for n in (7, 37)]
    calls = [{"input_ids": ids, "attention_mask": 1 * (ids > 3000), "token_type_ids": 0 * ids} for ids in tokens]
    for feeds, outputs in zip(calls, run_all(tmp_path, {"minilm": cpu}, {"minilm": calls})["minilm"], strict=True):
        assert_close(outputs["last_hidden_state"], cpu(**feeds))

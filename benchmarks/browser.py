"""MiniLM in headless Chromium: Planish beside onnxruntime-web's WebGPU provider, in turns on one page.

Needs `chromium` and `npm` on the PATH. Exits 1 unless Planish makes fewer dispatches and is no slower.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

import planish

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.served_page import run_script

PEER = "onnxruntime-web@1.31.1"
SCRIPT = """
import * as ort from "./package/dist/ort.webgpu.min.mjs";
import { load } from "./planish.js";

let dispatches = 0;
for (const name of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"]) {
  const original = GPUComputePassEncoder.prototype[name];
  GPUComputePassEncoder.prototype[name] = function (...sizes) {
    dispatches++;
    return original.apply(this, sizes);
  };
}

export default async function () {
  const [lengths, rounds] = SETTINGS;
  const session = await ort.InferenceSession.create("./model.onnx", { executionProviders: ["webgpu"] });
  const program = await load();
  const rows = [];
  for (const length of lengths) {
    const filled = (value) => BigInt64Array.from({ length }, (_, n) => BigInt(value(n)));
    const arrays = Object.entries({
      input_ids: filled((n) => 1000 + ((n * 7919) % 19000)),
      attention_mask: filled(() => 1),
      token_type_ids: filled(() => 0),
    });
    const feeds = (tensor) => Object.fromEntries(arrays.map(([name, data]) => [name, tensor(data, [1, length])]));
    const engines = {
      planish: () => program.run(feeds((data, shape) => ({ data, shape }))),
      peer: () => session.run(feeds((data, shape) => new ort.Tensor("int64", data, shape))),
    };
    const [row, outputs] = [{ length, planish: { ms: [] }, peer: { ms: [] } }, {}];
    for (let round = 0; round <= rounds; round++) {
      for (const name of round % 2 ? ["planish", "peer"] : ["peer", "planish"]) {
        const [start, before] = [performance.now(), dispatches];
        outputs[name] = (await engines[name]()).last_hidden_state.data;
        if (round) row[name].ms.push(performance.now() - start); // the first compiles the shaders
        row[name].dispatches = dispatches - before;
      }
    }
    const energy = (term) => outputs.peer.reduce((total, x, n) => total + term(x, n) ** 2, 0);
    rows.push({ ...row, decibels: 10 * Math.log10(energy((x) => x) / energy((x, n) => x - outputs.planish[n])) });
  }
  const { vendor, architecture } = program.device.adapterInfo;
  return { adapter: `${vendor} ${architecture}`, rows };
}
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[16, 128])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["npm", "pack", "--silent", PEER], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        shutil.unpack_archive(next(folder.glob("*.tgz")), folder, filter="data")
        shutil.copyfile(model, folder / "model.onnx")
        planish.compile(model, target="webgpu").whole().executable.export("web", folder)
        script = SCRIPT.replace("SETTINGS", json.dumps([arguments.lengths, arguments.rounds]))
        found = run_script("chromium", folder, script, seconds=3600)
    print(f"Adapter: {found['adapter']}. Peer: {PEER}. Medians of {arguments.rounds} rounds.\n")
    print(
        "| Tokens | Planish, ms | Peer, ms | Planish dispatches | Peer dispatches | Agreement, dB |\n"
        + "|---" * 6
        + "|"
    )
    holds = True
    for row in found["rows"]:
        ours, theirs = (statistics.median(row[engine]["ms"]) for engine in ("planish", "peer"))
        counts = [row[engine]["dispatches"] for engine in ("planish", "peer")]
        print(f"| {row['length']} | {ours:,.0f} | {theirs:,.0f} | {counts[0]} | {counts[1]} | {row['decibels']:.0f} |")
        holds &= ours <= theirs and counts[0] < counts[1] and row["decibels"] > 55
    return not holds


if __name__ == "__main__":
    raise SystemExit(main())

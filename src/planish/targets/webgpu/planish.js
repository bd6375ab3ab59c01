// Loads and runs the program that `planish build --format web` wrote beside this file. See docs/webgpu.md.

import { MOST_LAUNCHES, PlanishError, Walk, controlBytes, throwIfBadIndex } from "./walk.js";

export { PlanishError };

// 16-bit floats are passed as their bits.
export const ARRAY_TYPES = {
  bool: Uint8Array, i8: Int8Array, u8: Uint8Array, i16: Int16Array, u16: Uint16Array, i32: Int32Array, u32: Uint32Array,
  i64: BigInt64Array, u64: BigUint64Array, f16: Uint16Array, bf16: Uint16Array, f32: Float32Array,
  f64: Float64Array,
};

const HEADER_WORDS = 2;
const [PROFILE_MS, FEWEST_RUNS, MOST_RUNS] = [1000, 3, 100];
const roundUp = (size, unit) => Math.ceil(size / unit) * unit;
const bytesOf = (dtype, shape) => shape.reduce((a, b) => a * b, ARRAY_TYPES[dtype].BYTES_PER_ELEMENT);

/** `device` is your own GPUDevice, if you have one. `url` is the program's folder, if it is not this module's. */
export async function load({ device, url = new URL(".", import.meta.url) } = {}) {
  const folder = new URL(String(url).replace(/\/?$/, "/"), globalThis.location?.href);
  const fetched = async (name) => {
    const response = await fetch(new URL(name, folder));
    if (!response.ok) throw new PlanishError(`cannot fetch ${response.url}: ${response.status}`);
    return response;
  };
  const graph = await (await fetched("program.json")).json();
  device ??= await openDevice();
  const [codes, weights] = await Promise.all([
    Promise.all(graph.kernels.map(async (kernel) => (await fetched(`shaders/${kernel.name}.wgsl`)).text())),
    Promise.all(graph.weights.map(async (_, n) => (await fetched(`weights-${n}.bin`)).arrayBuffer())),
  ]);
  weights.forEach((block, n) => {
    if (block.byteLength !== graph.weights[n]) throw new PlanishError(`weights-${n}.bin is not this program's`);
  });
  return reportingErrors(device, () => new Program(device, graph, codes, weights, fetched));
}

async function openDevice() {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new PlanishError("there is no WebGPU adapter. Use a browser with WebGPU, on a page from https or localhost");
  }
  const { maxStorageBufferBindingSize, maxBufferSize } = adapter.limits;
  const requiredFeatures = ["timestamp-query"].filter((feature) => adapter.features.has(feature));
  return adapter.requestDevice({ requiredFeatures, requiredLimits: { maxStorageBufferBindingSize, maxBufferSize } });
}

// Error scopes are the device's own stack, so each is closed before anything else can run.
async function reportingErrors(device, work) {
  const kinds = ["out-of-memory", "validation", "internal"];
  kinds.forEach((kind) => device.pushErrorScope(kind));
  let result, scopes;
  try {
    result = work();
  } finally {
    scopes = kinds.map(() => device.popErrorScope().catch(() => null));
  }
  const error = (await Promise.all(scopes)).findLast(Boolean);
  if (error) throw new PlanishError(`the device failed: ${error.message}`);
  return result;
}

class Program {
  #graph;
  #kernels;
  #constants;
  #weights;
  #fetched;
  #slots = { run: new Map(), encode: new Map() };
  #turn = Promise.resolve();

  constructor(device, graph, codes, weights, fetched) {
    this.device = device;
    this.#fetched = fetched;
    this.#graph = graph;
    this.#kernels = new Kernels(device, graph, codes);
    this.#weights = weights.map((block) => filledBuffer(device, new Uint8Array(block), GPUBufferUsage.STORAGE));
    this.#constants = graph.constants.map(([tensor, block, offset]) => [tensor, [this.#weights[block], offset]]);
    const extent = (size) => {
      const [kind, value] = graph.sizes[size];
      return kind === "number" ? Number(value) : kind === "symbol" ? value : null;
    };
    const described = (ports) => ports.map(({ name, dtype, shape }) => ({ name, dtype, shape: shape.map(extent) }));
    /** Each has a `name`, a `dtype` and a `shape`, in which a name or null stands for a size that varies. */
    this.inputs = described(graph.inputs);
    this.outputs = described(graph.outputs);
  }

  /** Takes {name: {data or buffer, shape}}, and gives {name: {data, shape}}; with `onDevice`, {name: {buffer, shape}}. */
  run(feeds, { seed, onDevice = false } = {}) {
    return this.#inTurn(() => this.#run(feeds, seed, onDevice));
  }

  #inTurn(work) {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => {});
    return result;
  }

  /** What became of each source operation, as `planish explain --json` gives it. */
  async report() {
    return (await this.#fetched("report.json")).json();
  }

  /** The report with the times of this device, as `planish profile --json` gives it. */
  async profile(feeds) {
    if (!this.device.features.has("timestamp-query")) {
      throw new PlanishError('a profile needs a device that was requested with the feature "timestamp-query"');
    }
    const reading = this.#fetched("costs.json").then((response) => response.json());
    const [{ addTiming }, report, costs] = await Promise.all([import("./profile.js"), this.report(), reading]);
    const timing = await this.#inTurn(() => this.#measure(feeds));
    const { vendor, architecture, description } = this.device.adapterInfo ?? {};
    const processor = description || [vendor, architecture].filter(Boolean).join(" ") || null;
    const typed = ({ name, dtype, shape }) => [name, `${dtype}[${feeds[name].shape ?? shape}]`];
    const measured_with = { inputs: Object.fromEntries(this.inputs.map(typed)), processor, threads: null, version: costs.version };
    return Object.assign(addTiming(report, costs, timing), { run_ms: timing.runMs, runs: timing.runs, measured_with });
  }

  /** The inspector for a profile or a report, as the text of one HTML file. */
  async inspector(report) {
    const [{ pageWith }, page] = await Promise.all([import("./profile.js"), this.#fetched("inspector.html")]);
    return pageWith(report, await page.text());
  }

  // Gives means, not medians: browsers round timestamps, so that most runs of a short launch seem to take no time.
  async #measure(feeds) {
    await this.#run(feeds, 0, false); // it also compiles the shaders
    const ms = Array(this.#graph.nodes).fill(0);
    const deadline = performance.now() + PROFILE_MS;
    let [runs, wholeMs, timer] = [0, 0, null];
    for (; runs < FEWEST_RUNS || (runs < MOST_RUNS && performance.now() < deadline); runs++) {
      const start = performance.now();
      await this.#run(feeds, 0, false);
      wholeMs += performance.now() - start;
      timer = new Timer(this.#graph.nodes);
      await this.#run(feeds, 0, false, timer);
      await timer.finish();
      timer.ms.forEach((each, launch) => (ms[launch] += each));
    }
    return { ms: ms.map((each) => each / runs), calls: timer.calls, sizes: timer.sizes, runMs: wholeMs / runs, runs };
  }

  async #run(feeds, seed, onDevice, timer = null) {
    const queue = new Queue(this.#kernels, null, timer);
    const call = this.#call(queue, this.#slots.run, feeds, seed, onDevice ? {} : null);
    try {
      for (let bytes; ; ) {
        const { done, value } = await reportingErrors(this.device, () => {
          const step = bytes instanceof Error ? call.throw(bytes) : call.next(bytes);
          return { done: step.done, value: step.done ? step.value : queue.read(step.value) };
        });
        if (done) return value;
        bytes = await value;
      }
    } catch (error) {
      this.#slots.run.clear(); // a buffer that could not be allocated would fail every later call
      throw error;
    } finally {
      queue.finish();
    }
  }

  /**
   * Records the program in your encoder, and submits nothing. Gives {name: {buffer, shape}}: new buffers, or those of
   * `outputs`, which maps names to your own. After you have submitted, `check()` tells of any index out of range.
   */
  encode(encoder, feeds, { seed, outputs = {} } = {}) {
    const step = this.#call(new Queue(this.#kernels, encoder), this.#slots.encode, feeds, seed, outputs).next();
    if (!step.done) throw new PlanishError("this program reads sizes back while it runs, so use run(), not encode()");
    return step.value;
  }

  async check() {
    const [control, queue] = [this.#slots.encode.get("control"), new Queue(this.#kernels, null)];
    if (!control) return;
    const reading = queue.read([[[control, 0], controlBytes(this.#graph)]]);
    queue.clear(control);
    queue.finish();
    const found = await reading;
    if (found instanceof Error) throw found;
    throwIfBadIndex(this.#graph, found[0]);
  }

  /** Frees the program's buffers. The device, and outputs that were handed out, stay. */
  destroy() {
    for (const buffer of [...this.#weights, ...this.#slots.run.values(), ...this.#slots.encode.values()]) buffer?.destroy();
  }

  *#call(queue, slots, feeds, seed, targets) {
    const graph = this.#graph;
    const symbols = this.#bind(feeds);
    symbols.set("#seed", BigInt.asIntN(64, BigInt(seed ?? crypto.getRandomValues(new BigUint64Array(1))[0])));
    if (queue.timer) queue.timer.sizes = symbols;
    const walk = new Walk(graph, queue, slots, this.#constants, symbols);
    if (queue.canRead) queue.clear(slots.get("control"));
    for (const port of graph.inputs) walk.places.set(port.tensor, this.#place(walk, port, feeds[port.name]));
    yield* walk.run(graph.commands);
    const outputs = graph.outputs.map(({ name, dtype, tensor, shape: sizes }) => {
      const shape = sizes.map(walk.size);
      return { name, dtype, shape, place: walk.places.get(tensor), bytes: bytesOf(dtype, shape) };
    });
    if (!targets) {
      const found = yield* walk.read(outputs.map(({ place, bytes }) => [place, bytes]));
      const typed = ({ name, dtype, shape }, n) => [name, { data: new ARRAY_TYPES[dtype](found[n]), shape }];
      return Object.fromEntries(outputs.map(typed));
    }
    if (queue.canRead && graph.has_checks) yield* walk.read([]);
    walk.flush();
    for (const name in targets) {
      if (!outputs.some((output) => output.name === name)) throw new PlanishError(`there is no output '${name}'`);
    }
    const handed = ({ name, shape, place: [own], bytes }) => {
      const buffer = targets[name] ?? own;
      if (buffer.size < roundUp(bytes, 4)) throw new PlanishError(`the output '${name}' needs ${bytes} bytes`);
      if (buffer !== own) queue.copy(buffer, 0, own, 0, roundUp(bytes, 4));
      else for (const [slot, held] of slots) if (held === own) slots.delete(slot);
      return [name, { buffer, shape }];
    };
    return Object.fromEntries(outputs.map(handed));
  }

  #bind(feeds) {
    const symbols = new Map();
    for (const name in feeds) {
      if (!this.inputs.some((input) => input.name === name)) throw new PlanishError(`there is no input '${name}'`);
    }
    for (const { name, dtype, shape: wanted } of this.inputs) {
      if (!feeds[name]) throw new PlanishError(`missing input '${name}'`);
      const shape = feeds[name].shape ?? wanted;
      const fits = (size, axis) => {
        if (typeof size === "string" && !symbols.has(size)) symbols.set(size, shape[axis]);
        return Number.isInteger(shape[axis]) && shape[axis] >= 0 && shape[axis] === (symbols.get(size) ?? size);
      };
      if (shape.length !== wanted.length || !wanted.every(fits)) {
        const given = feeds[name].shape ? `is [${shape}]` : "is not given";
        throw new PlanishError(`the input '${name}' must be ${dtype}[${wanted}], but its shape ${given}`);
      }
    }
    return symbols;
  }

  #place(walk, { name, dtype, shape }, { data, buffer, offset = 0 }) {
    const [bytes, Type] = [bytesOf(dtype, shape.map(walk.size)), ARRAY_TYPES[dtype]];
    if (buffer) {
      const fits = offset % Type.BYTES_PER_ELEMENT === 0 && buffer.size >= roundUp(offset + bytes, 4);
      if (!fits || !(buffer.usage & GPUBufferUsage.STORAGE)) {
        throw new PlanishError(`the input '${name}' needs a STORAGE buffer with ${bytes} aligned bytes from its offset`);
      }
      return [buffer, offset];
    }
    if (Array.isArray(data) && !dtype.endsWith("f16")) {
      const [given, isFloat] = [data, dtype.startsWith("f")];
      const isWhole = isFloat || given.every((x) => typeof x !== "number" || Number.isInteger(x));
      data = isWhole && Type.from(given, !isFloat && dtype.endsWith("64") ? BigInt : Number);
      if (!isWhole || (!isFloat && given.some((x, n) => x != data[n]))) {
        throw new PlanishError(`the input '${name}' must be ${dtype}`);
      }
    }
    if (!(data instanceof Type) || data.byteLength !== bytes) {
      throw new PlanishError(`the input '${name}' needs a ${Type.name} of ${bytes / Type.BYTES_PER_ELEMENT} elements`);
    }
    const target = walk.slot(`${name} input`, bytes, `the input '${name}'`);
    walk.queue.write(target, new Uint8Array(data.buffer, data.byteOffset, bytes));
    return [target, 0];
  }
}

function filledBuffer(device, bytes, usage) {
  const buffer = device.createBuffer({ size: roundUp(Math.max(bytes.length, 1), 4), usage, mappedAtCreation: true });
  new Uint8Array(buffer.getMappedRange()).set(bytes);
  buffer.unmap();
  return buffer;
}

// Pipelines are made on first use, since many kernels serve only sizes that never come.
class Kernels {
  #made = [];

  constructor(device, graph, codes) {
    Object.assign(this, { device, graph, codes });
    const words = graph.kernels.map((kernel) => HEADER_WORDS + kernel.arguments + kernel.bindings.length);
    this.uniformBytes = roundUp(4 * Math.max(1, ...words), device.limits.minUniformBufferOffsetAlignment);
    this.uniformLayout = this.#layout([{ type: "uniform", hasDynamicOffset: true }]);
  }

  #layout(buffers) {
    const entries = buffers.map((buffer, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer }));
    return this.device.createBindGroupLayout({ entries });
  }

  get(number) {
    if (!this.#made[number]) {
      const [{ name: label, bindings, writes }, buffers] = [this.graph.kernels[number], []];
      bindings.forEach((binding, n) => {
        if (writes[n] || !buffers[binding]) buffers[binding] = { type: writes[n] ? "storage" : "read-only-storage" };
      });
      const layout = this.#layout(buffers);
      const pipeline = this.device.createComputePipeline({
        label,
        layout: this.device.createPipelineLayout({ bindGroupLayouts: [layout, this.uniformLayout] }),
        compute: { module: this.device.createShaderModule({ label, code: this.codes[number] }) },
      });
      this.#made[number] = { pipeline, layout, bindings };
    }
    return this.#made[number];
  }
}

// Adds up the time and the calls of each launch over one run.
class Timer {
  #readings = [];

  constructor(launches) {
    this.ms = Array(launches).fill(0);
    this.calls = Array(launches).fill(0);
  }

  // Each launch has a pass of its own, since only passes can be timed.
  time(queue, batch, encode) {
    const { QUERY_RESOLVE, COPY_SRC } = GPUBufferUsage;
    const count = 2 * batch.length;
    const querySet = queue.retire(queue.device.createQuerySet({ type: "timestamp", count }));
    batch.forEach((dispatch, n) => {
      const timestampWrites = { querySet, beginningOfPassWriteIndex: 2 * n, endOfPassWriteIndex: 2 * n + 1 };
      const pass = queue.encoder.beginComputePass({ label: "planish", timestampWrites });
      encode(pass, dispatch);
      pass.end();
    });
    const resolved = queue.retire(queue.device.createBuffer({ size: 8 * count, usage: QUERY_RESOLVE | COPY_SRC }));
    queue.encoder.resolveQuerySet(querySet, 0, count, resolved, 0);
    const ranges = [resolved, queue.indirect].filter(Boolean).map((buffer) => [[buffer, 0], buffer.size]);
    this.#readings.push([batch, queue.read(ranges)]);
  }

  // A launch that its gate switched off takes a little time, but is no call.
  async finish() {
    for (const [batch, reading] of this.#readings) {
      const found = await reading;
      if (found instanceof Error) throw found;
      const [stamps, workgroups] = [new BigInt64Array(found[0]), new Int32Array(found[1] ?? 0)];
      batch.forEach(({ id, first, indirect }, n) => {
        this.ms[id] += Math.max(Number(stamps[2 * n + 1] - stamps[2 * n]), 0) / 1e6;
        if (!first && (indirect === undefined || workgroups[indirect / 4] > 0)) this.calls[id]++;
      });
    }
  }
}

// Everything goes through one encoder, uploads too, so that it stays in order with a caller's own passes.
class Queue {
  #encoder;
  #retired = [];

  constructor(kernels, encoder, timer = null) {
    const { limits } = kernels.device;
    Object.assign(this, { kernels, timer, device: kernels.device, canRead: !encoder });
    this.maxGroups = limits.maxComputeWorkgroupsPerDimension;
    this.maxBytes = Math.floor(Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize) / 256) * 256;
    this.#encoder = encoder;
  }

  get encoder() {
    return (this.#encoder ??= this.device.createCommandEncoder());
  }

  allocate(size) {
    const { STORAGE, COPY_SRC, COPY_DST, VERTEX, INDIRECT } = GPUBufferUsage;
    return this.device.createBuffer({ size, usage: STORAGE | COPY_SRC | COPY_DST | VERTEX | INDIRECT });
  }

  // In a caller's encoder the time of its last use is unknown, so there it is left to the garbage collector.
  retire(buffer) {
    this.#retired.push(buffer);
    return buffer;
  }

  clear(buffer) {
    this.encoder.clearBuffer(buffer);
  }

  copy(target, at, source, start, size) {
    this.encoder.copyBufferToBuffer(source, start, target, at, size);
  }

  write(target, bytes) {
    const source = this.retire(filledBuffer(this.device, bytes, GPUBufferUsage.COPY_SRC));
    this.copy(target, 0, source, 0, source.size);
  }

  submit(batch, workgroups) {
    const { device, kernels } = this;
    const filled = (words, usage) => this.retire(filledBuffer(device, new Uint8Array(words.buffer), usage));
    if (batch.some((dispatch) => dispatch.kernel === kernels.graph.gate)) {
      const counts = [filled(Int32Array.from(workgroups), GPUBufferUsage.STORAGE), 0];
      this.indirect = this.retire(this.allocate(12 * MOST_LAUNCHES));
      for (const gate of batch.filter((dispatch) => dispatch.kernel === kernels.graph.gate)) {
        gate.operands = [gate.operands[0], gate.operands[1] ?? counts, counts, [this.indirect, 0]];
      }
    }
    const stride = kernels.uniformBytes;
    const words = new Int32Array((batch.length * stride) / 4);
    batch.forEach((d, n) => words.set([d.first, d.id, ...d.values, ...d.operands.map((p) => p[1])], (n * stride) / 4));
    const resource = { buffer: filled(words, GPUBufferUsage.UNIFORM), size: stride };
    const uniforms = device.createBindGroup({ layout: kernels.uniformLayout, entries: [{ binding: 0, resource }] });
    let number = 0;
    const encode = (pass, dispatch) => {
      const { pipeline, layout, bindings } = kernels.get(dispatch.kernel);
      const entries = [];
      bindings.forEach((binding, at) => (entries[binding] = { binding, resource: { buffer: dispatch.operands[at][0] } }));
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout, entries }));
      pass.setBindGroup(1, uniforms, [number++ * stride]);
      if (dispatch.indirect === undefined) pass.dispatchWorkgroups(dispatch.groups);
      else pass.dispatchWorkgroupsIndirect(this.indirect, dispatch.indirect);
    };
    if (this.timer) {
      for (let first = 0; first < batch.length; first += MOST_LAUNCHES) {
        this.timer.time(this, batch.slice(first, first + MOST_LAUNCHES), encode);
      }
    } else {
      const pass = this.encoder.beginComputePass({ label: "planish" });
      for (const dispatch of batch) encode(pass, dispatch);
      pass.end();
    }
    if (this.canRead) this.#send();
  }

  #send() {
    if (this.#encoder) this.device.queue.submit([this.#encoder.finish()]);
    this.#encoder = null;
  }

  finish() {
    this.#send();
    this.#retired.splice(0).forEach((buffer) => buffer.destroy());
  }

  // Gives an error, and does not throw it, since nothing may be waiting for it by then.
  async read(ranges) {
    let total = 0;
    const spans = ranges.map(([[buffer, start], size]) => {
      const [at, padded] = [total, roundUp((start % 4) + size, 4)];
      total += padded;
      return { buffer, start, size, at, padded };
    });
    const staging = this.device.createBuffer({ size: total, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    for (const { buffer, start, at, padded } of spans) this.copy(staging, at, buffer, start - (start % 4), padded);
    this.#send();
    try {
      await staging.mapAsync(GPUMapMode.READ);
    } catch (error) {
      return new PlanishError(`the device was lost, or has run out of memory: ${error.message}`);
    }
    const mapped = staging.getMappedRange();
    const found = spans.map(({ start, size, at }) => mapped.slice(at + (start % 4), at + (start % 4) + size));
    staging.destroy();
    return found;
  }
}

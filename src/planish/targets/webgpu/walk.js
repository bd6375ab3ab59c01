// Runs a command graph: computes its sizes, gives its tensors buffers, and hands batches of launches to a queue.
// This mirrors targets/gpu/walk.py. Its methods are generators, which yield wherever they need bytes from the device.

export class PlanishError extends Error {
  name = "PlanishError";
}

class Refusal extends PlanishError {} // counts only once the device has said that its region runs

class Skipped {
  constructor(depth) {
    this.depth = depth;
  }
}

export const MOST_LAUNCHES = 2048;
const FIRST_CHUNK = 16;
const MOST_UNREAD_LAUNCHES = 1 << 17;
const INDEX_LIMIT = 2 ** 31;
const [FAILED, COMMAND, CHECK, EXTENT, INDEX, GATES] = [0, 1, 2, 3, 4, 6];
const [FLAG, ODD, AGAIN] = [0, 1, 2];

const floorDivide = (a, b) => (b < 1n ? a : a < 0n ? ~(~a / b) : a / b);
const OPERATORS = {
  "+": (a, b) => a + b,
  "*": (a, b) => a * b,
  "//": floorDivide,
  "%": (a, b) => (b < 1n ? 0n : a - floorDivide(a, b) * b),
  min: (a, b) => (a < b ? a : b),
  max: (a, b) => (a < b ? b : a),
};

export const controlBytes = (graph) => 4 * (GATES + 2 * graph.depth);

export function throwIfBadIndex(graph, control) {
  const words = new Int32Array(control);
  if (!graph.has_checks || !words[FAILED]) return;
  const flat = (body) => body.flatMap((c) => [c, ...flat([c.bodies ?? [], c.body ?? [], c.settle ?? []].flat(2))]);
  const place = flat(graph.commands).find((c) => c.is === "Compute" && c.id === words[COMMAND]).places[words[CHECK] + 1];
  const index = new BigInt64Array(control, 4 * INDEX, 1)[0];
  throw new PlanishError(`${place}: index ${index} is out of range for an axis of ${words[EXTENT]} elements`);
}

export class Walk {
  #values = new Map();
  #batch = [];
  #counts = [];
  #regions = [];
  #gate = null;
  #control = null;

  constructor(graph, queue, slots, constants, symbols) {
    Object.assign(this, { graph, queue, slots, symbols, places: new Map(constants) });
    this.places.set(0, [this.slot("control", controlBytes(graph)), 0]);
  }

  exact(number) {
    if (!this.#values.has(number)) {
      const [kind, a, b] = this.graph.sizes[number];
      const operate = OPERATORS[kind];
      const value = operate ? operate(this.exact(a), this.exact(b)) : kind === "number" ? a : this.symbols.get(a);
      this.#values.set(number, BigInt(value));
    }
    return this.#values.get(number);
  }

  size = (number) => Number(this.exact(number));

  #set(values) {
    for (const [name, value] of values) this.symbols.set(name, value);
    this.#values.clear();
  }

  slot(slot, size, place = "", keep = false) {
    const old = this.slots.get(slot);
    if (old && old.size >= size) return old;
    const most = Math.min(this.queue.maxBytes, INDEX_LIMIT);
    if (size > most) {
      const needed = Math.round(size / 2 ** 20);
      throw new Refusal(`${place}: needs ${needed} MiB in one buffer, and this device binds at most ${most / 2 ** 20} MiB`);
    }
    const buffer = this.queue.allocate(Math.min(Math.ceil(Math.max(size * (keep ? 2 : 1), 1) / 256) * 256, most));
    this.slots.set(slot, buffer);
    if (keep && old) {
      this.flush();
      this.queue.copy(buffer, 0, old, 0, old.size);
    }
    if (old) this.queue.retire(old);
    return buffer;
  }

  flush() {
    if (this.#batch.length) this.queue.submit(this.#batch, this.#counts);
    [this.#batch, this.#counts, this.#gate] = [[], [], null];
  }

  // Also learns whether an index was bad, and whether the open regions run.
  *read(ranges) {
    this.flush();
    const found = yield [...ranges, [this.places.get(0), controlBytes(this.graph)]];
    const control = found.pop();
    throwIfBadIndex(this.graph, control);
    this.#control = new Int32Array(control);
    const depth = this.#regions.findIndex((_, depth) => !this.#control[GATES + 2 * depth]);
    if (depth >= 0) throw new Skipped(depth);
    return found;
  }

  *run(body) {
    for (const command of body) yield* this[command.is](command) ?? [];
  }

  Check(c) {
    if (this.exact(c.condition) >= 0n) return;
    const shown = c.shown.map((size) => this.exact(size));
    const message = c.message.replace(/\{\{|\}\}|\{\}/g, (part) => (part === "{}" ? shown.shift() : part[0]));
    throw new Refusal(`${c.place}: ${message}`);
  }

  Allocate(c) {
    this.places.set(c.tensor, [this.slot(c.slot, this.size(c.bytes), c.place, c.keep), 0]);
  }

  View(c) {
    const [buffer, offset] = this.places.get(c.base);
    this.places.set(c.tensor, [buffer, offset + this.size(c.offset)]);
  }

  Swap(c) {
    const [first, second] = c.slots.map((slot) => this.slots.get(slot));
    this.slots.set(c.slots[0], second).set(c.slots[1], first);
  }

  Bind(c) {
    this.#set(Object.entries(c.values).map(([name, size]) => [name, this.exact(size)]));
  }

  *Read(c) {
    const [bytes] = yield* this.read([[this.places.get(c.tensor), 8]]);
    this.#set([[c.symbol, new BigInt64Array(bytes)[0]]]);
  }

  Choose(c) {
    return this.run(c.bodies[this.exact(c.condition) ? 0 : 1]);
  }

  Compute(c) {
    const [groups, kernel] = [this.size(c.groups), this.graph.kernels[c.kernel]];
    if (groups <= 0) return;
    const values = c.arguments.map(this.size);
    for (const value of [groups * kernel.threads, ...values]) {
      if (value < -INDEX_LIMIT || value >= INDEX_LIMIT) {
        throw new Refusal(`${c.places[0]}: the size ${value} does not fit in the 32 bits of a GPU's indices`);
      }
    }
    const operands = c.operands.map((tensor) => this.places.get(tensor));
    const most = kernel.in_order ? 1 : this.queue.maxGroups;
    for (let first = 0; first < groups; first += most) {
      if (this.#batch.length >= MOST_LAUNCHES) this.flush();
      const dispatch = { id: c.id, kernel: c.kernel, operands, values, first, groups: Math.min(most, groups - first) };
      if (this.#regions.length) {
        (this.#gate ?? this.#addGate(AGAIN)).values[5]++;
        dispatch.indirect = 12 * this.#counts.length;
        this.#counts.push(dispatch.groups);
      }
      this.#batch.push(dispatch);
    }
  }

  // The queue gives a gate its last two operands: the launches' workgroup counts, and their indirect arguments.
  #addGate(test, iteration = 0, flag = null, flagBytes = 0) {
    const values = [test, this.#regions.length - 1, iteration % INDEX_LIMIT, flagBytes, this.#counts.length, 0];
    const operands = [this.places.get(0), flag];
    this.#gate = { id: this.#regions.at(-1), kernel: this.graph.gate, operands, values, first: 0, groups: 1 };
    this.#batch.push(this.#gate);
    return this.#gate;
  }

  *#region(id, body) {
    const depth = this.#regions.push(id) - 1;
    try {
      try {
        yield* body.call(this);
      } catch (error) {
        if (error instanceof Refusal && this.queue.canRead) yield* this.read([]);
        throw error;
      }
    } catch (error) {
      if (!(error instanceof Skipped) || error.depth < depth) throw error;
    } finally {
      this.#regions.length = depth;
      this.#gate = null;
    }
  }

  #gated(id, body, ...gate) {
    return this.#region(id, function* () {
      this.#addGate(...gate);
      yield* this.run(body);
    });
  }

  *Branch(c) {
    yield* this.#gated(c.id, c.bodies[0], FLAG, 0, this.places.get(c.flag), 8);
    yield* this.#gated(c.id, c.bodies[1], ODD, 1);
  }

  *Repeat(c) {
    const limit = this.size(c.limit);
    this.#set([[c.iteration, 0]]);
    if (c.gated) return limit > 0 && (yield* this.#gatedLoop(c, limit));
    for (let iteration = 0; iteration < limit; this.#set([[c.iteration, ++iteration]])) {
      if (c.flag !== null && !new Uint8Array((yield* this.read([[this.places.get(c.flag), 1]]))[0])[0]) break;
      yield* this.run(c.body);
    }
  }

  // A loop that fits in one submission is never read. A longer one is, after chunks that double in length.
  *#gatedLoop(c, limit) {
    const longest = Math.max(Math.floor(MOST_LAUNCHES / c.launches), 1);
    if (!this.queue.canRead && limit * c.launches > MOST_UNREAD_LAUNCHES) {
      throw new PlanishError("encode() records every iteration of a loop, and this one has no small limit; use run()");
    }
    let chunk = limit <= longest || !this.queue.canRead ? limit : Math.min(FIRST_CHUNK, longest);
    let [iteration, nextRead] = [0, chunk];
    yield* this.#region(c.id, function* () {
      for (; iteration < limit; this.#set([[c.iteration, ++iteration]])) {
        this.#addGate(FLAG, iteration, this.places.get(c.flag), 1);
        if (iteration === nextRead) {
          yield* this.read([]);
          nextRead += chunk = Math.min(2 * chunk, longest);
        }
        yield* this.run(c.body);
      }
    });
    yield* this.#gated(c.id, c.settle, ODD, iteration);
    if (c.counts) {
      if (iteration === limit) yield* this.read([]); // else a read has just ended the loop
      this.#set([[c.iteration, this.#control[GATES + 2 * this.#regions.length + 1]]]);
    }
  }
}

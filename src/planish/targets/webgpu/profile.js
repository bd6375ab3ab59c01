// Puts times that were measured in a browser on the program's report. This mirrors report/profile.py.

const AMOUNTS = ["ms", "bytes", "flops"];
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const totals = (parts) => Object.fromEntries(AMOUNTS.map((amount) => [amount, sum(parts.map((part) => part[amount]))]));

const OPERATORS = {
  "+": sum,
  "*": (numbers) => numbers.reduce((a, b) => a * b, 1),
  min: (numbers) => Math.min(...numbers),
  max: (numbers) => Math.max(...numbers),
  "//": ([a, b]) => Math.floor(a / Math.max(b, 1)),
  "%": ([a, b]) => a - Math.floor(a / Math.max(b, 1)) * Math.max(b, 1),
};

// A symbol without a value belongs to a branch that did not run, and counts as 0.
function valueOf(formula, sizes) {
  if (typeof formula === "number") return formula;
  if (typeof formula === "string") return Number(sizes.get(formula) ?? 0);
  const [operator, ...operands] = formula;
  return OPERATORS[operator](operands.map((operand) => valueOf(operand, sizes)));
}

/** Fills in `report`. `timing` has the `ms` and `calls` of each launch, and the `sizes` of the symbols. */
export function addTiming(report, costs, timing) {
  const size = (formula) => Math.max(0, valueOf(formula, timing.sizes));
  for (const launch of report.launches) {
    const calls = timing.calls[launch.id];
    const [bytes, flops] = costs.launches[launch.id].map((formula) => calls * size(formula));
    Object.assign(launch, { ms: timing.ms[launch.id], calls, bytes, flops, share_of_peak: null });
  }
  divide(report, costs.work);
  rollUp(report.tree, report.operations);
  report.traffic.intermediate_bytes = valueOf(costs.traffic, timing.sizes);
  return Object.assign(report, {
    total_ms: sum(timing.ms),
    kinds: kindsOf(report.operations),
    peak: null,
    memory: highPoint(costs.buffers, timing.calls, size),
    attribution: costs.attribution,
  });
}

// Shares the amounts of each launch among its operations, by the arithmetic that each would do alone.
function divide({ operations, launches }, work) {
  const appearances = operations.map(() => 0);
  for (const launch of launches) for (const id of launch.operations) appearances[id]++;
  for (const operation of operations) Object.assign(operation, totals([]));
  for (const launch of launches) {
    const weights = launch.operations.map((id) => work[id] / appearances[id]);
    if (!weights.some(Boolean)) weights.fill(1);
    const total = sum(weights);
    launch.operations.forEach((id, n) => {
      for (const amount of AMOUNTS) operations[id][amount] += (launch[amount] * weights[n]) / total;
    });
  }
}

function rollUp(tree, operations) {
  const scopes = [tree];
  for (const scope of scopes) for (const child of scope.children) scopes.push(child);
  for (const scope of scopes.reverse()) {
    const parts = [...scope.children, ...scope.operations.map((id) => operations[id])];
    Object.assign(scope, totals(parts), { share_of_peak: null });
  }
}

function kindsOf(operations) {
  const launched = operations.filter((operation) => operation.fate === "launched");
  const described = ([kind, members]) => ({ kind, count: members.length, ...totals(members), share_of_peak: null });
  return [...Map.groupBy(launched, (operation) => operation.kind)].map(described).sort((a, b) => b.ms - a.ms);
}

// The launch at which the most memory is live, with the tensors that make it up.
function highPoint(buffers, calls, size) {
  const made = buffers
    .filter(([, , first, , , ...laterWriters]) => [first, ...laterWriters].some((writer) => calls[writer]))
    .map(([tensor, operation, first, last, formula]) => ({ tensor, operation, first, last, bytes: size(formula) }));
  const changes = Array(calls.length + 1).fill(0);
  for (const { first, last, bytes } of made) {
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  let [top, most, now] = [0, 0, 0];
  changes.forEach((change, launch) => {
    now += change;
    if (now > most) [top, most] = [launch, now];
  });
  const live = made
    .filter(({ first, last }) => first <= top && top <= last)
    .map(({ tensor, operation, bytes }) => ({ tensor, operation, bytes }));
  return { bytes: most, launch: made.length ? top : null, live: live.sort((a, b) => b.bytes - a.bytes) };
}

/** The text of the folder's inspector, with another report in the place of its own. */
export function pageWith(report, page) {
  const opening = '<script id="data" type="application/json">';
  const start = page.indexOf(opening) + opening.length;
  const end = page.indexOf("</", start);
  const { code } = JSON.parse(page.slice(start, end));
  // With no "<" in it, no name can end the element that holds the data.
  return page.slice(0, start) + JSON.stringify({ report, code }).replaceAll("<", "\\u003c") + page.slice(end);
}

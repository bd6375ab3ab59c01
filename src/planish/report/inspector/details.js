// What the right-hand pane says about the model, a scope, an operation or a launch.
const MOST_LISTED = 12;
const PIECE_LINES = 40;
const FATES = {
  launched: "It runs in the launches below.",
  merged: "It equals an earlier operation, whose result is used instead.",
  folded: "It was computed at compile time, or became arithmetic on sizes.",
  view: "It needs no work: its readers index the original data.",
  dead: "No output needs its values.",
};
const FOOTPRINT = { weight_bytes: "Weights", code_bytes: "Code", arena_bytes: "Arena" };

function link(item) {
  const label = item.type === "launch" ? `#${item.id} ${kindsOf(item)}` : item.name;
  return element("button", { class: item.type, onclick: () => select(item) }, label);
}

const part = (title, ...content) => content.flat().some(Boolean) && element("div", {}, element("h3", {}, title), content);
const table = (rows) =>
  rows.some(Boolean) &&
  element("table", {}, rows.map((row) => row && element("tr", {}, row.map((cell) => element("td", {}, cell)))));
const folded = (text) => (text.length < 120 ? text : element("details", {}, element("summary", {}, "depends on the sizes"), text));
const block = (text, name = "") => text && element("pre", { class: name, tabindex: 0 }, text);

function listed(items, limit = Infinity) {
  const rows = items.slice(0, limit).map((item) => [timed && item.launches?.length !== 0 ? amountOf(item.ms) : item.kind, link(item)]);
  return table([...rows, items.length > limit && ["", faint(`and ${items.length - limit} more`)]]);
}

function measures(item) {
  if (!timed) return [];
  if (!item.ms && !item.bytes) return [item.calls === 0 && ["Calls", "0"]];
  const rate = (amount, unit) =>
    countedUnit || !item.ms ? quantity(item[amount], unit) : `${quantity(item[amount], unit)} at ${quantity(item[amount] / (item.ms / 1e3), `${unit}/s`)}` +
    (item.share_of_peak ? `, ${percent(item.share_of_peak[amount])} of peak` : "");
  const kind = item.type === "launch" ? (countedUnit ? "counted" : "measured") : item === report.tree ? "" : "estimated";
  return [
    [countedUnit ? "Count" : "Time", [`${amountOf(item.ms)}, ${percent(item.ms / report.total_ms)} of the run `, faint(kind)]],
    item.calls !== undefined && item.calls !== 1 && ["Calls", String(item.calls)],
    item.flops > 0 && ["Arithmetic", rate("flops", "FLOP")],
    item.bytes > 0 && ["Traffic", rate("bytes", "B")],
  ];
}

function reasons(members) {
  const decisions = [...new Set(members.flatMap((operation) => operation.decisions))];
  const describe = (decision) => {
    const others = decision.operations.map((id) => operations[id]).filter((other) => other && !members.includes(other));
    const last = others.at(-1);
    return element("li", {}, element("b", {}, decision.choice), `: ${decision.reason}`, last && [faint(" · with "), link(last)]);
  };
  return part("Reasons", decisions.length > 0 && element("ul", {}, decisions.map(describe)));
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new DecompressionStream("deflate");
  const writer = stream.writable.getWriter();
  writer.write(bytes);
  writer.close();
  return new Response(stream.readable).text();
}

// The browser lays out only the pieces in view, and a kernel can have thousands of lines.
function inPieces(text) {
  const lines = text.split(/^/m);
  const pieces = Array.from({ length: Math.ceil(lines.length / PIECE_LINES) }, () => lines.splice(0, PIECE_LINES));
  return pieces.map((piece) => element("span", { style: `--lines:${piece.length}` }, piece.join("")));
}

function listings(launch, isOpen) {
  const listing = element("pre", { class: "code", tabindex: 0 });
  const load = () => listing.textContent || unpack(code[launch.kernel]).then((text) => listing.replaceChildren(...inPieces(text)));
  const summary = element("summary", {}, `Generated code${launch.language && ` (${launch.language})`}: ${launch.kernel}`);
  return [
    block(groups.get(launch.group)?.body, "loops"),
    Object.hasOwn(code, launch.kernel) && element("details", { ontoggle: load, ...(isOpen && { open: "" }) }, summary, listing),
  ];
}

function overview() {
  const slowest = timed ? [...launches].sort((a, b) => b.ms - a.ms) : [];
  const fates = Object.keys(FATES).map((fate) => [fate, operations.filter((each) => each.fate === fate).length]);
  const traffic = report.traffic.intermediate_bytes;
  const live = report.memory?.live ?? [];
  const owner = (tensor) => (tensor.operation === null ? tensor.tensor : link(operations[tensor.operation]));
  return [
    element("h2", {}, "Overview"),
    element("p", { class: "faint" }, "Choose an operation on the left, or a launch in the middle."),
    table([...measures(report.tree), traffic !== null && ["Between launches", quantity(traffic, "B")]]),
    part("Measured with", table([
      inputTypes.length > 0 && ["Inputs", inputTypes.map((input) => element("div", {}, input))],
      setup.processor && ["Processor", setup.processor],
      setup.threads && ["Threads", String(setup.threads)],
      setup.version && ["Planish", setup.version],
    ])),
    part("Footprint", table(Object.entries(FOOTPRINT).map(([key, title]) => report.footprint?.[key] > 0 && [title, quantity(report.footprint[key], "B")]))),
    part("Slowest launches", listed(slowest.slice(0, 5))),
    part("By kind of operation", table((report.kinds ?? []).slice(0, 8).map((each) => [amountOf(each.ms), `${each.kind} ×${each.count}`]))),
    live.length > 0 &&
      part(
        `Live tensors at their peak: ${quantity(report.memory.bytes, "B")}`,
        table(live.slice(0, MOST_LISTED).map((tensor) => [quantity(tensor.bytes, "B"), owner(tensor)])),
      ),
    part("Fates", table(fates.map(([fate, count]) => count > 0 && [`${count} ${fate}`, FATES[fate].replace(" below", "")]))),
    report.sections.map((section) => part(section.title, block(section.text))),
    timed && element("p", { class: "faint" }, report.attribution),
  ];
}

function scopeDetails(scope) {
  const ordered = timed ? [...scope.launches].sort((a, b) => b.ms - a.ms) : scope.launches;
  return [
    element("h2", {}, scope.name),
    table(measures(scope)),
    part(counted(ordered.length, "launch", "launches"), listed(ordered, 4 * MOST_LISTED)),
  ];
}

function operationDetails(operation) {
  const { source } = operation;
  const launched = operation.launches.slice(0, MOST_LISTED);
  return [
    element("h2", {}, operation.name),
    element("p", { class: "faint" }, operation.path.slice(0, -1).join(" › ")),
    table([
      ["Kind", operation.kind],
      source && ["Source", placeOf(source)],
      ["Fate", [element("b", {}, operation.fate), " ", faint(FATES[operation.fate])]],
      ...measures(operation),
    ]),
    block(operation.text),
    part("Merged into", listed((operation.merged_into ?? []).map((id) => operations[id]))),
    reasons([operation]),
    part("Launches", listed(operation.launches)),
    launched.map((launch) => part(`Loops of #${launch.id}`, listings(launch, false))),
  ];
}

function launchDetails(launch) {
  const members = launch.operations.map((id) => operations[id]);
  return [
    element("h2", {}, `Launch #${launch.id}: ${launch.kind}`),
    table([
      ...measures(launch),
      launch.results.length > 0 && ["Writes", folded(launch.results.join(", "))],
      ["Geometry", folded(Object.entries(launch.geometry).map(([name, value]) => `${name} ${value}`).join(", "))],
      launch.condition.length > 0 && ["Runs if", launch.condition.join(" and ")],
      launch.trips !== 1 && launch.trips !== undefined && ["Trips", launch.trips === null ? "no limit" : folded(`at most ${launch.trips}`)],
    ]),
    part("Decided by", listed((launch.decided_by ?? []).map((id) => operations[id]))),
    part("Operations", listed(members)),
    part("Loops", listings(launch, true)),
    reasons(members),
    part("Reads from", listed(launch.reads_from.map((id) => launches[id]))),
    part("Read by", listed(launch.readers)),
  ];
}

function showDetails(item, canGoBack) {
  const describe = item === report.tree ? overview : { scope: scopeDetails, operation: operationDetails, launch: launchDetails }[item.type];
  const pane = byId("details");
  const hadFocus = pane.contains(document.activeElement);
  const back = canGoBack && element("p", {}, element("button", { id: "back", onclick: goBack }, "← Back"));
  pane.replaceChildren(element("div", {}, back, describe(item)));
  pane.scrollTop = 0;
  if (hadFocus) pane.focus();
}

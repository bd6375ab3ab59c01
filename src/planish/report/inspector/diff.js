// Two profiles side by side. The rows come sorted, with the largest change first.
const diff = JSON.parse(byId("data").textContent);
const SIDES = ["before", "after"];
const ROWS_AT_ONCE = 200;
let rowsShown = ROWS_AT_ONCE;

const inUnit = (amount, unit) =>
  unit === "ms" ? milliseconds(amount) : unit === "share" ? percent(amount) : Math.round(amount).toLocaleString("en");
const totalOf = ({ total, unit }) => (unit === "ms" ? milliseconds(total) : `${inUnit(total, unit)} ${unit}`);
const cell = (name, ...content) => element("td", { class: name }, content);
const headings = (...titles) => element("tr", {}, titles.map(([title, name]) => element("th", { class: name ?? "" }, title)));

function showRuns() {
  const bytes = (key) => (run) => run.footprint?.[key] && quantity(run.footprint[key], "B");
  const facts = {
    Total: totalOf,
    Model: (run) => run.model,
    Target: (run) => run.target,
    Processor: (run) => run.processor,
    Threads: (run) => run.threads,
    Inputs: (run) => Object.entries(run.inputs ?? {}).map((input) => input.join(" ")).join(", "),
    Quantised: (run) => run.quantize.join(", "),
    Launches: (run) => run.launches,
    Weights: bytes("weight_bytes"),
    Code: bytes("code_bytes"),
    Arena: bytes("arena_bytes"),
    Planish: (run) => run.version,
  };
  const rows = Object.entries(facts).map(([title, fact]) => {
    const values = SIDES.map((side) => String(fact(diff[side]) || ""));
    const name = values[0] === values[1] ? "" : "differs";
    return values.some(Boolean) && element("tr", {}, cell("", title), values.map((value) => cell(name, value || "–")));
  });
  byId("runs").replaceChildren(headings([""], ["Before"], ["After"]), ...rows.filter(Boolean));
  byId("summary").textContent = SIDES.map((side) => totalOf(diff[side])).join(" → ");
  const [before, after] = SIDES.map((side) => diff[side].inputs);
  byId("cautions").textContent = [
    before && after && JSON.stringify(before) !== JSON.stringify(after) && "They were measured with different inputs.",
    diff.change_in === "share" && "Their units differ, so each change is in the share of the whole.",
  ].filter(Boolean).join(" ");
}

function changeRow(row, largest) {
  const direction = row.change > 0 ? "more" : row.change < 0 ? "less" : "";
  const sign = { more: "+", less: "−" }[direction] ?? "";
  const traffic = SIDES.map((side) => quantity(row[side]?.bytes ?? 0, "B"));
  const notes = [...(row.notes ?? []), ...(traffic[0] === traffic[1] ? [] : [`traffic ${traffic.join(" -> ")}`])];
  const facts = [row.kind, row.source && placeOf(row.source), ...notes.map((note) => note.replaceAll("->", "→"))];
  return element(
    "tr",
    { class: "change" },
    cell("what", element("bdi", { class: "name" }, row.name), element("div", { class: "faint" }, facts.filter(Boolean).join(" · "))),
    SIDES.map((side) => cell(`number ${side}`, row[side] ? inUnit(row[side].amount, diff[side].unit) : "–")),
    cell(`number ${direction}`, sign + inUnit(Math.abs(row.change), diff.change_in)),
    cell(direction, element("div", { class: "bar" }, element("span", { style: `width:${(100 * Math.abs(row.change)) / largest || 0}%` }))),
  );
}

function showChanges() {
  const all = diff[byId("by").value];
  const matches = matcher(byId("search").value);
  const isOfInterest = (row) => row.before?.amount || row.after?.amount || row.notes?.length || byId("search").value;
  const rows = all.filter((row) => isOfInterest(row) && matches([row.path?.join("/") ?? row.name, row.kind, row.notes], row.source));
  const largest = Math.abs(all[0]?.change);
  byId("changes").replaceChildren(
    headings([counted(rows.length, "row")], ["Before", "number"], ["After", "number"], ["Change", "number"], [""]),
    ...rows.slice(0, rowsShown).map((row) => changeRow(row, largest)),
  );
  byId("more").textContent = rows.length > rowsShown ? "Show more" : "";
}

byId("search").oninput = byId("by").onchange = () => {
  rowsShown = ROWS_AT_ONCE;
  showChanges();
};
byId("more").onclick = () => {
  rowsShown *= 2;
  showChanges();
};
showRuns();
showChanges();

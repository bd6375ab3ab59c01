// The data and its indexes. Names reach the page only as text nodes, never as markup.
"use strict";
const byId = (id) => document.getElementById(id);
const { report, code } = JSON.parse(byId("data").textContent);
const { operations, launches } = report;
const timed = "total_ms" in report;
const groups = new Map(report.groups.map((group) => [group.id, group]));

for (const operation of operations) Object.assign(operation, { type: "operation", launches: [], decisions: [] });
for (const launch of launches) Object.assign(launch, { type: "launch", readers: [] });
for (const launch of launches) {
  for (const id of launch.operations) operations[id].launches.push(launch);
  for (const id of launch.reads_from) launches[id].readers.push(launch);
}
for (const decision of report.decisions) {
  for (const id of decision.operations) operations[id]?.decisions.push(decision);
}

const scopes = [report.tree];
for (const scope of scopes) {
  scope.type = "scope";
  scope.members = [...scope.children, ...scope.operations.map((id) => operations[id])];
  for (const member of scope.members) member.parent = scope;
  for (const child of scope.children) scopes.push(child);
}
for (const scope of [...scopes].reverse()) {
  scope.members.sort((a, b) => a.id - b.id);
  scope.id = scope.members[0]?.id ?? 0;
  scope.launches = [...new Set(scope.members.flatMap((member) => member.launches))].sort((a, b) => a.id - b.id);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}
const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const faint = (text) => element("span", { class: "faint" }, text);

// In a counted profile, each nanosecond stands for one instruction, packet or cycle.
const countedUnit = report.counted?.unit;
const amountOf = (ms) =>
  countedUnit ? `${Math.round(ms * 1e6).toLocaleString("en")} ${countedUnit}` : `${ms.toFixed(ms < 1 ? 3 : ms < 100 ? 2 : 0)} ms`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const counted = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
function quantity(number, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(number, 1)) / 3));
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

function kindsOf(launch) {
  const counts = new Map([[leadingOperation(launch).kind, 0]]);
  for (const id of launch.operations) counts.set(operations[id].kind, (counts.get(operations[id].kind) ?? 0) + 1);
  return [...counts].map(([kind, count]) => (count > 1 ? `${kind}×${count}` : kind)).join(" + ");
}
const leadingOperation = (launch) => operations[launch.heaviest];

// The report and its indexes.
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

// In a counted profile, each nanosecond stands for one instruction, packet or cycle.
const countedUnit = report.counted?.unit;
const briefly = (ms) => (countedUnit ? Math.round(ms * 1e6).toLocaleString("en") : milliseconds(ms));
const amountOf = (ms) => (countedUnit ? `${briefly(ms)} ${countedUnit}` : briefly(ms));

function kindsOf(launch) {
  const counts = new Map([[leadingOperation(launch).kind, 0]]);
  for (const id of launch.operations) counts.set(operations[id].kind, (counts.get(operations[id].kind) ?? 0) + 1);
  const kinds = [...counts].map(([kind, count]) => (count > 1 ? `${kind}×${count}` : kind)).join(" + ");
  return ["copy", "gate"].includes(launch.kind) ? `${launch.kind} for ${kinds}` : kinds;
}
const leadingOperation = (launch) => operations[launch.heaviest];

// A stored profile may be older than `measured_with`.
const setup = report.measured_with ?? {};
const inputTypes = Object.entries(setup.inputs ?? {}).map(([name, type]) => `${name} ${type}`);

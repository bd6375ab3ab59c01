// Selection and the keyboard.
function show(item) {
  tree.reveal(item.type === "launch" ? leadingOperation(item) : item);
  graph.reveal(item.type === "launch" ? [item] : item === report.tree ? [] : item.launches);
  showDetails(item, trail.addresses.length > 1);
}

function select(item, passing = false) {
  trail.add(item, passing);
  show(item);
}

function goBack() {
  if (trail.addresses.length < 2) return;
  trail.undo();
  show(trail.current());
}

function followUrl() {
  const shown = trail.addresses.join();
  trail.restore();
  if (trail.addresses.join() !== shown) show(trail.current());
}

const search = byId("search");
search.oninput = byId("all").onchange = () => {
  byId("tree").scrollTop = 0;
  tree.layOut();
  tree.draw();
};
search.onkeydown = (event) => {
  if (!["Enter", "ArrowDown"].includes(event.key) || !tree.rows.length) return;
  event.preventDefault();
  select(tree.rows[0].item);
  byId("tree").focus();
};
for (const [id, view] of Object.entries({ tree, graph })) {
  byId(id).onscroll = () => byId(id).scrollTop !== view.drawnAt && view.draw();
  byId(id).onkeydown = (event) => view.onKey(event);
  new ResizeObserver(() => view.draw()).observe(byId(id));
}
byId("home").onclick = () => select(report.tree);
document.onkeydown = (event) => {
  if (event.target === search) return;
  if (event.key === "/") search.focus();
  else if (event.key === "Backspace") goBack();
  else if (event.key === "Escape") byId("tree").focus();
  else return;
  event.preventDefault();
};

byId("summary").textContent = [
  `${counted(operations.length, "operation")} → ${counted(launches.length, "launch", "launches")} on ${report.target}`,
  timed ? amountOf(countedUnit ? report.run_ms : report.total_ms) : "bars count launches; a profile shows time",
  setup.processor,
  setup.threads && counted(setup.threads, "thread"),
].filter(Boolean).join(" · ");
byId("all").checked = launches.length === 0;
let trunk = report.tree;
while (trunk?.type === "scope") {
  tree.open.add(trunk);
  trunk = trunk.children.find((child) => 2 * child.launches.length > launches.length);
}
window.onpopstate = followUrl;
trail.restore();
show(trail.current());

// The operation tree. Only the rows in view exist in the document, so a large model costs no more than a small one.
const ROW_HEIGHT = 22;
const tree = {
  rows: [],
  open: new Set([report.tree]),
  cursor: null,
  drawnAt: 0,

  layOut() {
    const typed = byId("search").value.trim();
    const shown = (item) => byId("all").checked || item.launches.length > 0;
    this.rows = [];
    if (typed) {
      const matches = matcher(typed);
      const found = operations.filter(({ path, kind, fate, source }) => matches([path.slice(1).join("/"), kind, fate], source));
      const exactness = ({ name }) => (name.trim() === typed) + (name.toLowerCase() === typed.toLowerCase());
      found.sort((a, b) => exactness(b) - exactness(a) || b.ms - a.ms || (b.launches.length > 0) - (a.launches.length > 0));
      this.rows = found.map((item) => ({ item, depth: 0, label: item.name }));
    } else {
      const pending = [{ item: report.tree, depth: 0 }];
      while (pending.length) {
        const { item, depth } = pending.pop();
        const isPath = item.type === "operation" || item === report.tree;
        this.rows.push({ item, depth, label: (isPath && item.name.split("/").pop()) || item.name });
        if (!this.open.has(item)) continue;
        for (const member of item.members.filter(shown).reverse()) pending.push({ item: member, depth: depth + 1 });
      }
    }
    byId("matches").textContent = typed ? counted(this.rows.length, "match", "matches") : "";
    byId("rows").style.height = `${this.rows.length * ROW_HEIGHT}px`;
  },

  draw() {
    const view = byId("tree");
    this.drawnAt = view.scrollTop;
    const first = Math.max(0, Math.floor(view.scrollTop / ROW_HEIGHT) - 5);
    const visible = this.rows.slice(first, first + Math.ceil(view.clientHeight / ROW_HEIGHT) + 10);
    byId("rows").replaceChildren(...visible.map((row, offset) => this.row(row, first + offset)));
  },

  row({ item, depth, label }, position) {
    const isScope = item.type === "scope";
    const isOpen = this.open.has(item);
    const share = timed ? item.ms / report.total_ms : item.launches.length / launches.length;
    let amount = item.launches.length || isScope ? "" : item.fate;
    if (item.launches.length) amount = timed ? briefly(item.ms) : isScope ? String(item.launches.length) : "";
    if (item === this.cursor) byId("tree").setAttribute("aria-activedescendant", `row-${position}`);
    const attributes = {
      id: `row-${position}`,
      class: "row",
      role: "treeitem",
      title: item.name,
      "aria-level": depth + 1,
      "aria-selected": item === this.cursor,
      ...(isScope && { "aria-expanded": isOpen }),
      style: `top:${position * ROW_HEIGHT}px;--depth:${depth}`,
      onclick: () => this.activate(item),
    };
    return element(
      "div",
      attributes,
      element("span", { class: "twisty", "aria-hidden": true }, isScope ? (isOpen ? "▾" : "▸") : ""),
      element("span", { class: "name" }, element("bdi", {}, label)),
      element("span", { class: "kind faint" }, !isScope && !label.includes(item.kind) && item.kind),
      element("span", { class: "amount", title: timed ? (countedUnit ?? "Time") : "Launches" }, amount),
      element("span", { class: "bar" }, element("span", { style: `width:${100 * (share || 0)}%` })),
    );
  },

  activate(item) {
    if (item.type === "scope" && !this.open.delete(item)) this.open.add(item);
    select(item);
  },

  reveal(item) {
    this.cursor = item;
    for (let scope = item.parent; scope; scope = scope.parent) this.open.add(scope);
    if (!this.rows.some((row) => row.item === item) && item !== report.tree) {
      byId("search").value = "";
      byId("all").checked ||= !item.launches.length;
    }
    this.layOut();
    const view = byId("tree");
    const top = this.rows.findIndex((row) => row.item === item) * ROW_HEIGHT;
    view.scrollTop = Math.min(top, Math.max(view.scrollTop, top + ROW_HEIGHT - view.clientHeight));
    this.draw();
  },

  onKey(event) {
    const at = this.rows.findIndex((row) => row.item === this.cursor);
    const item = this.rows[at]?.item;
    const page = Math.floor(byId("tree").clientHeight / ROW_HEIGHT);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    const move = (step) => select(this.rows[Math.max(0, Math.min(this.rows.length - 1, at + step))].item, true);
    if (!this.rows.length || event.altKey) return;
    if (event.key in steps) move(steps[event.key]);
    else if (!item) return;
    else if (event.key === "ArrowRight") item.type === "scope" && !this.open.has(item) ? this.activate(item) : move(1);
    else if (event.key === "ArrowLeft") this.open.has(item) ? this.activate(item) : select(item.parent ?? item, true);
    else if (event.key === "Enter") item.type === "scope" ? this.activate(item) : byId("details").focus();
    else return;
    event.preventDefault();
  },
};

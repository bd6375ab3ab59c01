// The fused graph: launches in the order in which they run, with an arc for each tensor that skips past others.
const graph = {
  step: 52,
  height: 38,
  margin: 64,
  near: new Set(),
  drawnAt: 0,
  slowest: launches.reduce((most, launch) => Math.max(most, launch.ms ?? 0), 0),
  edges: launches.flatMap((launch) => launch.reads_from.map((from) => [from, launch.id])),

  top(id) {
    return 4 + id * this.step;
  },

  draw() {
    const view = byId("graph");
    this.drawnAt = view.scrollTop;
    this.margin = view.clientWidth < 340 ? 36 : 64;
    const width = Math.max(view.clientWidth - this.margin - 12, 120);
    const first = Math.max(0, Math.floor(view.scrollTop / this.step) - 2);
    const last = first + Math.ceil(view.clientHeight / this.step) + 4;
    const inView = (id) => id >= first && id <= last;
    const edges = this.edges.filter(([from, to]) => inView(from) || inView(to));
    view.replaceChildren(
      shape(
        "svg",
        { width: width + this.margin + 4, height: this.top(launches.length) },
        edges.map(([from, to]) => this.edge(from, to, width)),
        launches.slice(first, last + 1).map((launch) => this.node(launch, width)),
      ),
    );
  },

  edge(from, to, width) {
    const [x, start, end] = [this.margin, this.top(from) + this.height, this.top(to)];
    const bulge = x - Math.min(x + 14, 14 + 14 * Math.log2(to - from));
    const d =
      to === from + 1
        ? `M${x + width / 2} ${start}V${end}m-3 -5l3 5l3 -5`
        : `M${x} ${start - 10}C${bulge} ${start - 10} ${bulge} ${end + 14} ${x} ${end + 14}`;
    return shape("path", { d, class: this.near.size === 1 && (this.near.has(from) || this.near.has(to)) ? "near" : "" });
  },

  node(launch, width) {
    const room = Math.floor((width - 16) / 7.4);
    const [title, name] = [`#${launch.id} ${kindsOf(launch)}`, leadingOperation(launch).name];
    const attributes = {
      class: this.near.has(launch.id) ? "node near" : "node",
      "data-launch": launch.id,
      transform: `translate(${this.margin} ${this.top(launch.id)})`,
      onclick: () => select(launch),
    };
    return shape(
      "g",
      attributes,
      shape("title", {}, `${title}\n${name}${timed ? `\n${amountOf(launch.ms)}` : ""}`),
      shape("rect", { class: "box", width, height: this.height, rx: 4, "stroke-dasharray": launch.condition.length ? 4 : 0 }),
      timed && shape("rect", { class: "heat", y: this.height - 3, height: 3, width: (width * launch.ms) / this.slowest || 0 }),
      shape("text", { x: 8, y: 15 }, title.length > room ? `${title.slice(0, room - 1)}…` : title),
      shape("text", { x: 8, y: 30, class: "faint" }, name.length > room + 4 ? `…${name.slice(-room - 3)}` : name),
    );
  },

  reveal(chosen) {
    const view = byId("graph");
    this.near = new Set(chosen.map((launch) => launch.id));
    const top = this.top(chosen[0]?.id ?? 0);
    if (chosen.length && (top < view.scrollTop || top + this.height > view.scrollTop + view.clientHeight)) {
      view.scrollTop = top - view.clientHeight / 3;
    }
    this.draw();
  },

  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = step && launches[([...this.near][0] ?? -1) + step];
    if (next) select(next, true);
    else if (event.key === "Enter") byId("details").focus();
    else return;
    event.preventDefault();
  },
};

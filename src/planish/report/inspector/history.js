// The selections that led here. The last is in the URL, as in #operation=12, and the browser's history holds them all.
const LONGEST_TRAIL = 100;
const trail = {
  addresses: [],
  hasUrl: location.protocol !== "about:", // a notebook's frame has none

  addressOf(item) {
    return item === report.tree ? "" : `#${item.type}=${item.type === "scope" ? scopes.indexOf(item) : item.id}`;
  },

  itemAt(address) {
    const [, type, number] = /^#(operation|launch|scope)=(\d+)$/.exec(address) ?? [];
    return { operation: operations, launch: launches, scope: scopes }[type]?.[Number(number)] ?? report.tree;
  },

  current() {
    return this.itemAt(this.addresses.at(-1));
  },

  // A step that is `passing`, as with the arrow keys, is not one to go back to.
  add(item, passing) {
    const address = this.addressOf(item);
    const replaces = this.addresses.at(-1) === address || (passing && this.addresses.length > 1);
    if (replaces) this.addresses.pop();
    this.addresses = [...this.addresses.slice(-LONGEST_TRAIL), address];
    if (!this.hasUrl) return;
    try {
      history[replaces ? "replaceState" : "pushState"](this.addresses, "", location.href.split("#")[0] + address);
    } catch {
      // Safari limits how often the URL may change, and a key that is held down goes past that.
    }
  },

  undo() {
    this.addresses.pop();
    if (this.hasUrl) history.back();
  },

  // After a reload, a link, or the browser's Back or Forward.
  restore() {
    this.addresses = history.state ?? [this.addressOf(this.itemAt(location.hash))];
  },
};

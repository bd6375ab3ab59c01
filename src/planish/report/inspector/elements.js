// What every page uses. Names reach a page only as text nodes, never as markup.
"use strict";
const byId = (id) => document.getElementById(id);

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

const milliseconds = (ms) => `${ms.toFixed(ms < 1 ? 3 : ms < 100 ? 2 : 0)} ms`;
const percent = (share) => `${(100 * (share || 0)).toFixed(1)}%`;
const counted = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
function quantity(number, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(number, 1)) / 3));
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

const placeOf = ({ file, line }) => (line ? `${file}:${line}` : file);

// Tests whether some texts hold every word of a search. A word such as block.ps1:12 also matches that source line.
function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (texts, source) => {
    const text = texts.join(" ").toLowerCase();
    const file = source?.file.toLowerCase() ?? "";
    const isInSource = (word) => {
      const [, name, line] = /^(.*?):(\d+)(:\d+)?:?$/.exec(word) ?? []; // as an error gives it, perhaps with a column
      if (line) return source?.line === Number(line) && (!name || isFile(file, name));
      return word.includes(".") && isFile(file, word);
    };
    const whole = search.trim().toLowerCase(); // a file's name may have spaces
    return isInSource(whole) || words.every((word) => text.includes(word) || isInSource(word));
  };
}
const isFile = (file, name) => file.endsWith(name) && /^$|[\\/]$/.test(file.slice(0, -name.length));

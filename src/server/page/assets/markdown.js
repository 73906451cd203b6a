// A modest Markdown, built from DOM nodes as the text arrives. HTML, links and images stay text.
//
// No line looks ahead, so a finished line is drawn once, and the result does not depend on how the
// text was cut into pieces. The unfinished last line is drawn as a draft, and then taken back.

import { copyOnClick, element } from "./dom.js";

const MAX_LIST_DEPTH = 8;
const MAX_COLUMNS = 64;

// A span's length is bounded, or a line full of unclosed marks would take quadratic time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[*`|_~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,500}?)(?<!`)\k<ticks>(?!`)/,
    /(?<![*\w])(?<stars>\*{1,3})(?=[^\s*])(?<stressed>.{1,500}?)(?<=[^\s*])\k<stars>(?!\*)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);
const FENCE = /^(?<mark>`{3,}(?![^`]*`)|~{3,})\s*(?<language>\S*)/;
const HEADING = /^(?<level>#{1,6}) +(?<title>.*)/s;
const RULE = /^(-{3,}|\*{3,}|_{3,})$/;
const ITEM = /^(?:[-*+]|(?<number>\d{1,9})[.)]) +(?<rest>.*)/s;
const ROW = /^\|.*\|/;
const ROW_OF_DASHES = /^(?=.*--)[-|: ]+$/;

function spanOf({ escaped, code, stars, stressed }) {
  if (escaped) return escaped;
  if (code) return element("code", "", code);
  const inside = stars.length === 3 ? element("em", "", inline(stressed)) : inline(stressed);
  return element(stars.length === 1 ? "em" : "strong", "", inside);
}

function inline(text) {
  const nodes = new DocumentFragment();
  let done = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.append(text.slice(done, match.index), spanOf(match.groups));
    done = match.index + match[0].length;
  }
  nodes.append(text.slice(done));
  return nodes;
}

// Each line is a block, so that the browser lays out only the new ones.
function lineOf(content) {
  return element("span", "line", content);
}

function cellsOf(row) {
  const cells = row.slice(1).split(/(?<!\\)\|/);
  if (!cells.at(-1)) cells.pop();
  if (cells.length > MAX_COLUMNS) cells.push(cells.splice(MAX_COLUMNS - 1).join("|"));
  return cells.map((cell) => cell.trim());
}

export class Markdown {
  #root;
  #unfinished = "";
  #added = []; // the nodes of the last line drawn
  // What the next line may continue. It is replaced and never changed, so a draft can be undone.
  #open = { lists: [] }; // and at most one of: fence, paragraph, quote, table

  constructor(root) {
    this.#root = root;
  }

  append(text) {
    if (!text) return;
    for (const node of this.#added) node.remove();
    const lines = (this.#unfinished + text).split("\n");
    this.#unfinished = lines.pop();
    for (const line of lines) this.#drawLine(line);

    const open = this.#open;
    this.#added = [];
    if (this.#unfinished) this.#drawLine(this.#unfinished);
    this.#open = open;
  }

  #add(parent, node) {
    this.#added.push(node);
    return parent.appendChild(node);
  }

  #drawLine(line) {
    const text = line.trim();
    const indent = line.length - line.trimStart().length;
    if (this.#open.fence) this.#drawCode(line, text, indent);
    else if (!text) this.#open = { lists: this.#open.lists };
    else if (ITEM.test(text)) this.#drawItem(ITEM.exec(text).groups, indent);
    else this.#drawBlock(text, indent);
  }

  #drawCode(line, text, indent) {
    const { fence, lists } = this.#open;
    const closes = text.startsWith(fence.mark) && !text.replaceAll(fence.mark[0], "");
    if (closes && indent < fence.indent + 4) this.#open = { lists };
    else this.#add(fence.code, lineOf(`${line.slice(Math.min(indent, fence.indent))}\n`));
  }

  #drawItem({ number, rest }, indent) {
    const tag = number ? "ol" : "ul";
    const outer = this.#listsAround(indent).slice(0, MAX_LIST_DEPTH - 1);
    let list = this.#open.lists[outer.length]?.item.parentNode;
    if (list?.localName !== tag) {
      list = this.#add(outer.at(-1)?.item ?? this.#root, element(tag));
      if (number) list.start = Number(number);
    }
    const item = this.#add(list, element("li"));
    this.#open = { lists: [...outer, { item, indent }] };
    this.#drawBlock(rest, indent + 2);
  }

  #listsAround(indent) {
    return this.#open.lists.filter((level) => level.indent + 2 <= indent);
  }

  #drawBlock(text, indent) {
    const lists = this.#listsAround(indent);
    const before = lists.length === this.#open.lists.length ? this.#open : {};
    const start = (node) => this.#add(lists.at(-1)?.item ?? this.#root, node);
    const open = (this.#open = { lists });

    if (FENCE.test(text)) {
      const { mark, language } = FENCE.exec(text).groups;
      open.fence = { mark, indent, code: start(codeBlock(language)).querySelector("code") };
    } else if (HEADING.test(text)) {
      const { level, title } = HEADING.exec(text).groups;
      start(element(`h${Math.min(level.length + 1, 6)}`, "", inline(title)));
    } else if (RULE.test(text)) {
      start(element("hr"));
    } else if (ROW.test(text)) {
      open.table = before.table ?? start(element("table"));
      this.#drawRow(open.table, text);
    } else if (text.startsWith(">")) {
      open.quote = before.quote ?? start(element("blockquote"));
      this.#add(open.quote, lineOf(inline(text.slice(1).trim())));
    } else {
      open.paragraph = before.paragraph ?? start(Object.assign(element("p"), { dir: "auto" }));
      this.#add(open.paragraph, lineOf(inline(text)));
    }
  }

  #drawRow(table, text) {
    if (table.childElementCount === 1 && ROW_OF_DASHES.test(text)) return;
    const tag = table.firstChild ? "td" : "th";
    const cells = cellsOf(text).map((cell) => element(tag, "", inline(cell)));
    this.#add(table, element("tr", "", ...cells));
  }
}

function codeBlock(language) {
  const code = element("code");
  const copy = element("button", "quiet", "Copy");
  // Without the last line break, which would run a command that is pasted into a terminal.
  copyOnClick(copy, () => code.textContent.slice(0, -1));
  const caption = element("figcaption", "", element("span", "", language), copy);
  return element("figure", "", caption, element("pre", "", code));
}

// One reply as it streams in. Text is gathered, and drawn once for each frame.

import { streamReply } from "./api.js";
import { copyOnClick, element } from "./dom.js";
import { Markdown } from "./markdown.js";
import { Meter } from "./meter.js";

class GrowingText {
  all = "";
  #undrawn = "";
  #markdown;

  constructor(node) {
    this.#markdown = new Markdown(node);
  }

  add(text = "") {
    this.all += text;
    this.#undrawn += text;
  }

  draw() {
    this.#markdown.append(this.#undrawn);
    this.#undrawn = "";
  }
}

export class Reply {
  #node;
  #parts = {};
  #reasoning;
  #answer;
  #meter = new Meter();
  #stopper = new AbortController();
  #ending = null; // a remark on a reply that was cut short
  #frame = null;

  constructor(node) {
    this.#node = node;
    for (const name of ["fold", "title", "reasoning", "answer", "error", "figures", "copy"])
      this.#parts[name] = node.querySelector(`.${name}`);
    this.#reasoning = new GrowingText(this.#parts.reasoning);
    this.#answer = new GrowingText(this.#parts.answer);
    copyOnClick(this.#parts.copy, () => this.#answer.all);
  }

  // What later requests send back. A reply that never got to its answer is left out.
  get messages() {
    if (!this.#answer.all) return [];
    const reasoning = this.#reasoning.all || null;
    return [{ role: "assistant", content: this.#answer.all, reasoning_content: reasoning }];
  }

  // Resolves once the reply has ended, in whatever way.
  async receive(messages, thinking) {
    const { signal } = this.#stopper;
    try {
      for await (const chunk of streamReply(messages, thinking, signal)) this.#take(chunk);
    } catch (error) {
      if (signal.aborted) this.#ending = "Stopped";
      else Object.assign(this.#parts.error, { hidden: false, textContent: error.message });
    }
    this.#node.setAttribute("aria-busy", "false");
    this.#parts.copy.hidden = !this.#answer.all;
    this.#draw();
  }

  stop() {
    this.#stopper.abort();
  }

  #take({ choices: [choice], usage }) {
    const { content, reasoning_content: reasoning } = choice?.delta ?? {};
    this.#reasoning.add(reasoning);
    this.#answer.add(content);
    if (content || reasoning) this.#meter.countPiece();
    if (usage) this.#meter.usage = usage;
    if (choice?.finish_reason === "length") this.#ending = "Cut off at the end of the context";
    this.#frame ??= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    this.#reasoning.draw();
    this.#answer.draw();

    const stillThinking = !this.#answer.all && this.#node.getAttribute("aria-busy") === "true";
    this.#parts.fold.hidden = !this.#reasoning.all;
    this.#parts.title.firstChild.data = stillThinking ? "Thinking…" : "Reasoning";

    const figures = this.#meter.figures().map((figure) => element("span", "", figure));
    if (this.#ending) figures.unshift(element("strong", "", this.#ending));
    this.#parts.figures.replaceChildren(...figures);
  }
}

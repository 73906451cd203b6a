// A message of the user's, which can be edited, and the reply to it.

import { fitToText, submitOnEnter } from "./dom.js";
import { Reply } from "./reply.js";

export class Exchange {
  node = document.getElementById("exchange").content.firstElementChild.cloneNode(true);
  reply = new Reply(this.node.querySelector(".reply"));
  #question;

  // `askAgain` is given the question that is to take this one's place.
  constructor(question, askAgain) {
    this.#question = question;
    this.node.querySelector(".bubble").textContent = question;
    this.node.querySelector(".retry").addEventListener("click", () => askAgain(question));
    this.#setUpEditor(askAgain);
  }

  get messages() {
    return [{ role: "user", content: this.#question }, ...this.reply.messages];
  }

  #setUpEditor(askAgain) {
    const editor = this.node.querySelector(".editor");
    const textarea = editor.querySelector("textarea");
    const edit = this.node.querySelector(".edit");
    const show = (editing) => {
      editor.hidden = !editing;
      this.node.querySelector(".question").hidden = editing;
      textarea.value = this.#question;
      fitToText(textarea);
      (editing ? textarea : edit).focus();
    };

    edit.addEventListener("click", () => show(true));
    editor.querySelector(".cancel").addEventListener("click", () => show(false));
    editor.addEventListener("keydown", (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation(); // or it would also stop a reply
      show(false);
    });
    editor.addEventListener("submit", (event) => {
      event.preventDefault();
      if (textarea.value.trim()) askAgain(textarea.value);
    });
    textarea.addEventListener("input", () => fitToText(textarea));
    submitOnEnter(textarea);
  }
}

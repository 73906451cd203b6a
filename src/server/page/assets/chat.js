// The conversation, and the controls around it.

import { describeModel } from "./api.js";
import { fitToText, isTouchScreen, submitOnEnter } from "./dom.js";
import { Exchange } from "./exchange.js";
import { formatCount } from "./meter.js";

const THINKING = { default: null, on: true, off: false };
const NEAR_END_PIXELS = 24;

const byId = (id) => document.getElementById(id);
const scroller = document.querySelector("main");
const composer = byId("composer");
const message = byId("message");

const exchanges = [];
let running = null; // the reply that is streaming
let following = true; // whether the view keeps to the end of the conversation

function setRunning(reply) {
  running = reply;
  if (document.activeElement.matches("#send, #stop")) focusMessage();
  byId("send").hidden = reply !== null;
  byId("stop").hidden = reply === null;
  byId("announcement").textContent = reply ? "Replying" : "The reply has ended";
}

// On a touch screen, focus would raise the keyboard over the reply.
function focusMessage() {
  if (!isTouchScreen()) message.focus();
}

function dropExchanges(from) {
  running?.stop();
  for (const exchange of exchanges.splice(from)) exchange.node.remove();
  focusMessage();
}

async function ask(question) {
  const place = exchanges.length;
  const exchange = new Exchange(question, (instead) => {
    dropExchanges(place);
    ask(instead);
  });
  exchanges.push(exchange);
  byId("exchanges").append(exchange.node);
  following = true;

  setRunning(exchange.reply);
  const messages = exchanges.flatMap((each) => each.messages);
  await exchange.reply.receive(messages, THINKING[composer.elements.thinking.value]);
  if (running === exchange.reply) setRunning(null);
  if (exchange.reply.messages.length && !byId("model").textContent) showModel();
}

// A failure is left for the next message to report.
async function showModel() {
  const model = await describeModel().catch(() => null);
  if (model) byId("model").textContent = `${model.name} · ${formatCount(model.context)} context`;
}

// Scrolling up lets go of the end, and scrolling back there takes hold of it again.
function followTheEnd() {
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    const below = scrollHeight - scrollTop - clientHeight;
    if (scrollTop < lastTop && below > 1) following = false;
    if (scrollTop > lastTop && below < NEAR_END_PIXELS) following = true;
    lastTop = scrollTop;
  });
  // A fast reply could undo a turn of the wheel before that shows as scrolling.
  const onWheel = (event) => {
    if (event.deltaY < 0 && scroller.scrollTop > 0) following = false;
  };
  scroller.addEventListener("wheel", onWheel, { passive: true });
  // Reasoning or an editor that is opened must not be pushed out of sight.
  scroller.addEventListener("click", (event) => {
    if (event.target.matches("summary, .edit") && !running) following = false;
  });
  new ResizeObserver(() => {
    if (!following) return;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  }).observe(byId("exchanges"));
}

composer.addEventListener("submit", (event) => {
  event.preventDefault();
  if (running || !message.value.trim()) return;
  ask(message.value);
  message.value = "";
  fitToText(message);
});
message.addEventListener("input", () => fitToText(message));
submitOnEnter(message);
byId("new-chat").addEventListener("click", () => dropExchanges(0));
byId("stop").addEventListener("click", () => running.stop());
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) running?.stop();
});
followTheEnd();
showModel();

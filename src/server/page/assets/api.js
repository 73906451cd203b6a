// Calls to the server. Paths are relative, so the page also works below a proxy's prefix.

import { askForKey } from "./key.js";

const UNAUTHORIZED = 401;

let key = null; // kept only while the page is open

async function failureOf(response) {
  const body = await response.json().catch(() => null);
  const message = body?.error?.message;
  if (body?.error?.code === "context_length_exceeded")
    return new Error(`This chat is too long: ${message}. Edit a message, or start a new chat.`);
  return new Error(`The server answered ${response.status}: ${message ?? response.statusText}`);
}

async function call(path, options = {}) {
  for (;;) {
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached. Is it still running?");
    });
    if (response.ok) return response;
    if (response.status !== UNAUTHORIZED) throw await failureOf(response);
    key = await askForKey({ refused: key !== null });
    if (!key) throw new Error("This server needs an API key. Retry to enter it.");
  }
}

// The data of each server-sent event. Sluice writes each on one line.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield line.slice("data: ".length);
  }
}

export async function describeModel() {
  const response = await call("v1/models");
  const [model] = (await response.json()).data;
  return { name: model.id, context: model.max_model_len };
}

// Yields the chunks of a reply. `thinking` is true, false, or null for the server's default.
export async function* streamReply(messages, thinking, signal) {
  const response = await call("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({
      messages,
      enable_thinking: thinking,
      stream: true,
      stream_options: { include_usage: true },
    }),
    signal,
  });
  for await (const data of eventsOf(response)) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new Error(`The reply failed: ${chunk.error.message}`);
    yield chunk;
  }
  throw new Error("The connection broke before the reply was complete.");
}

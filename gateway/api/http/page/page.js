// Whatever the server or the model says goes into the page as text, and never as markup.
"use strict";

const POLL_MILLISECONDS = 500;
const byId = (id) => document.getElementById(id);
const messages = [];
let key = ""; // It is kept nowhere else, so a reload asks again.
let answering = null;

function addElement(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.status === 401) {
    byId("login").hidden = false;
    byId("wrong-key").hidden = !key;
    throw new Error("This server needs an API key.");
  }
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

async function ask(content) {
  const turns = byId("turns");
  addElement(turns, "div", "user", content);
  const turn = addElement(turns, "div", "assistant");
  const [reasoning, text, note] = ["reasoning", "text", "error"].map((name) => addElement(turn, "div", name));
  const question = { role: "user", content };
  const body = JSON.stringify({ messages: [...messages, question], stream: true });
  turns.scrollTop = turns.scrollHeight;
  answering = new AbortController();
  byId("send").textContent = "Stop";
  // Once a frame, since a layout for each token of a long answer would freeze the page.
  const unseen = { reasoning: "", text: "" };
  let frame = 0;
  const paint = () => {
    const follows = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
    if (unseen.reasoning) reasoning.append(unseen.reasoning);
    if (unseen.text) text.append(unseen.text);
    turn.normalize();
    if (follows) turns.scrollTop = turns.scrollHeight;
    unseen.reasoning = unseen.text = "";
    frame = 0;
  };
  try {
    const response = await call("v1/chat/completions", { method: "POST", body, signal: answering.signal });
    for await (const event of events(response)) {
      if (event.error) throw new Error(event.error.message);
      const { delta, finish_reason } = event.choices[0];
      unseen.reasoning += delta.reasoning_content ?? "";
      unseen.text += delta.content ?? "";
      if (finish_reason === "length") note.textContent = "The context is full. Clear the chat to go on.";
      frame ||= requestAnimationFrame(paint);
    }
  } catch (error) {
    if (error.name !== "AbortError") note.textContent = error.message;
  }
  cancelAnimationFrame(frame);
  paint();
  // A turn that was cleared meanwhile, or got no answer, is not part of the conversation.
  if (turn.isConnected && text.textContent) messages.push(question, { role: "assistant", content: text.textContent });
  answering = null;
  byId("send").textContent = "Send";
}

function showProcesses({ processes, bottleneck }) {
  if (!processes.length) return;
  const whole = Math.max(...processes.map((each) => each.busy_seconds + each.wait_seconds));
  const milliseconds = (seconds) => (1000 * seconds).toFixed(1);
  byId("processes").replaceChildren();
  for (const { name, busy_seconds, wait_seconds } of processes) {
    const row = addElement(byId("processes"), "div", "process");
    addElement(row, "span", "", name);
    const side = name.startsWith("GPU") ? "hot" : name.startsWith("CPU") ? "cold" : "";
    addElement(addElement(row, "div", "bar"), "div", side).style.width = `${(100 * busy_seconds) / whole}%`;
    addElement(row, "small", "", `busy ${milliseconds(busy_seconds)} ms, waits ${milliseconds(wait_seconds)} ms`);
  }
  byId("bottleneck").textContent = `bottleneck: ${bottleneck}`;
}

function drawMap(layers) {
  const canvas = byId("map");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const [hotColour, coldColour] = ["--hot", "--cold"].map((name) => getComputedStyle(canvas).getPropertyValue(name));
  // Whole pixels, with a gap where cells are large enough for one.
  const span = (index, count, size) => {
    const start = Math.round((index * size) / count);
    return [start, Math.round(((index + 1) * size) / count) - start - (size / count >= 5 ? 1 : 0)];
  };
  layers.forEach(({ hot, use }, layer) => {
    const [y, height] = span(layer, layers.length, canvas.height);
    for (let cell = 0; cell < hot.length; ++cell) {
      const [x, width] = span(cell, hot.length, canvas.width);
      pen.fillStyle = hot[cell] === "1" ? hotColour : coldColour;
      pen.globalAlpha = 0.16 + (0.84 * use[cell]) / 9;
      pen.fillRect(x, y, width, height);
    }
  });
  byId("parts").textContent = layers.some((layer) => layer.experts) ? "experts" : "neurons";
}

function show(stats) {
  const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–");
  const speed = (value) => (value > 0 ? value.toFixed(value < 100 ? 1 : 0) : "–");
  const requests = `${stats.running_requests} running, ${stats.waiting_requests} waiting`;
  byId("model").textContent = stats.model;
  byId("state").textContent = `${stats.device === "host" ? "no GPU in use" : stats.device}; ${requests}`;
  byId("speed").textContent = speed(stats.decode_tokens_per_s);
  byId("prompt-speed").textContent = speed(stats.prefill_tokens_per_s);
  byId("hot-share").textContent = percent(stats.processes.length ? stats.gpu_load_share : null);
  byId("drafts").textContent = percent(stats.accepted_tokens / stats.drafted_tokens);
  byId("generated").textContent = `${stats.generated_tokens} tokens generated`;
  showProcesses(stats);
  drawMap(stats.layers);
}

async function poll() {
  try {
    if (!document.hidden && byId("login").hidden) show(await (await call("stats")).json());
  } catch (error) {
    byId("state").textContent = error instanceof TypeError ? "the server does not answer" : error.message;
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header can hold nothing else, and no key does.
  key = byId("key").value.trim().replace(/[^!-~]/g, "?");
  byId("key").value = "";
  byId("login").hidden = true;
});

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  if (answering) return answering.abort();
  const words = byId("words").value;
  if (!words.trim()) return;
  byId("words").value = "";
  ask(words);
});

byId("words").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) byId("ask").requestSubmit();
});

byId("clear").addEventListener("click", () => {
  answering?.abort();
  messages.length = 0;
  byId("turns").replaceChildren();
});

poll();

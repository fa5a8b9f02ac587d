// Sends each change to the waiting command, takes in the changes of others, and says what is saved and what is not.
const byId = (id) => document.getElementById(id);
const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
// A handler that is set as `onkeydown` and returns false would swallow the key.
const onKey = (element, key, act) => element.addEventListener("keydown", (event) => event.key === key && !event.isComposing && act(event));
const button = (text, onclick) => make("button", { type: "button", onclick }, text);
const announce = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));
const on = (name, listener) => document.addEventListener(name, ({ detail }) => listener(detail));

// What this tab holds and the command does not. It outlasts a reload and Back, and goes when the tab is closed.
const stash = {
  read: (name) => JSON.parse(sessionStorage.getItem(location.pathname + name)),
  write(name, value) {
    try {
      sessionStorage.setItem(location.pathname + name, JSON.stringify(value));
    } catch {
      sessionStorage.removeItem(location.pathname + name); // It is too large, and an older value must not come back.
    }
  },
};

const TYPING_PAUSE = 400;
const GONE = "The command has ended. Run it again to carry on: it has every change that was saved.";
const AUTHOR = crypto.randomUUID();
const review = { version: -1, rows: [], labels: [], ended: "", gradesAgain: () => false };
// A page adds `reveal(number)`, which shows a row, and `obstacle(quietly)`, which names text that waits in a form.
// The changes that are not saved, by the box or button that made them. Each is `held`, `due`, `sent` or `refused`.
const unsaved = new Map(stash.read("unsaved") ?? []);
let queue = Promise.resolve();
let pause;

function take(state, own) {
  const labelsChanged = state.labels && String(state.labels) !== String(review.labels);
  Object.assign(review, { version: state.version, labels: state.labels ?? review.labels });
  for (const row of state.rows) review.rows[row.number - 1] = row;
  announce("state", { ...state, own, labelsChanged });
  if (state.ended) end(state.ended);
}

const post = (edit, keepalive) =>
  fetch("sync", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ have: review.version, edit }), keepalive });

// Returns the page's new state, with a `refusal` if the change was not saved.
async function exchange(edit) {
  try {
    const reply = await post(edit);
    if (reply.ok) return await reply.json();
    const reasons = { 400: await reply.text(), 413: "It is over the limit of 16 MB." };
    return { refusal: { reason: reasons[reply.status] ?? `The command failed (${reply.status}). Its output says why.`, again: "Try again" } };
  } catch {
    return { refusal: { reason: "The command did not answer.", again: "Try again" } };
  }
}

// Requests go one at a time, so that changes arrive in the order in which they were made.
const inTurn = (work) => (queue = queue.then(work).catch(reportError));

async function send(key) {
  const change = unsaved.get(key);
  if (change?.state !== "due" || review.ended) return;
  change.state = "sent";
  showStatus();
  const state = await exchange(change.edit);
  if (state.refusal) Object.assign(change, { state: "refused", refusal: state.refusal });
  else if (unsaved.get(key) === change) unsaved.delete(key);
  if (state.rows) take(state, state.refusal ? null : key);
  if (!state.refusal) announce("saved", { key, rows: state.rows, edit: change.edit });
  showStatus();
}

function sendAll(states = ["due"]) {
  for (const [key, change] of unsaved) {
    if (!states.includes(change.state)) continue;
    change.state = "due";
    inTurn(() => send(key));
  }
  return queue;
}

// `when` is `now`, `typing` for after a pause, or `held` for when its box is left.
function change(key, edit, when = "now") {
  const earlier = unsaved.get(key)?.edit;
  const began = earlier && edit.values && edit.number ? { author: earlier.author, since: earlier.since } : { author: AUTHOR, since: review.version };
  unsaved.set(key, { edit: { ...edit, ...began }, state: when === "held" ? "held" : "due" });
  byId("notice").textContent = "";
  clearTimeout(pause);
  if (when === "now") sendAll();
  else pause = setTimeout(sendAll, TYPING_PAUSE);
  showStatus();
}

function retry(key) {
  const { edit } = unsaved.get(key);
  unsaved.delete(key);
  change(key, edit);
}

function discard(key) {
  unsaved.delete(key);
  announce("discarded", key);
  showStatus();
}

const failures = () => [...unsaved].filter(([, one]) => one.state === "refused" || review.ended);

function showStatus() {
  const failed = failures().length;
  const all = [...unsaved.values()];
  const grading = all.some((one) => one.state === "sent" && review.gradesAgain(one.edit));
  const [tone, text] = failed ? ["failed", `${failed} ${failed > 1 ? "changes are" : "change is"} not saved.`]
    : review.ended ? ["ended", ""]
    : grading ? ["saving", "Grading again…"]
    : all.some((one) => one.state !== "held") ? ["saving", "Saving…"]
    : all.length ? ["saving", "Not saved yet. Leave the box to save it."]
    : ["saved", "All changes are saved."];
  Object.assign(byId("status"), { className: tone, textContent: text });
  byId("unsaved").hidden = !failed;
  stash.write("unsaved", [...unsaved]);
  announce("status");
}

// Why a change is not saved, and what can be done about it. It goes beside the box or button that made the change.
function complaint(key) {
  const one = unsaved.get(key);
  const text = (reason) => make("span", {}, `Not saved. ${reason} `);
  if (one && review.ended) return [text("The review had ended. Copy what you need from here.")];
  if (one?.state !== "refused") return [];
  const { reason, again, label } = one.refusal;
  const addLabel = () => {
    change("label", { verb: "label", values: [{ kind: "text", text: label }] });
    retry(key);
  };
  const ways = [again && button(again, () => retry(key)), label && button("Add it as a new label", addLabel)];
  return [text(reason), ...ways.filter(Boolean), button("Discard", () => discard(key))];
}

function end(how) {
  if (review.ended && how === GONE) return;
  review.ended = how;
  byId("notice").textContent = how === GONE ? how : `${how} The command goes on, and you can close this tab.`;
  document.body.classList.add("over");
  showStatus();
}

async function finish(verb) {
  const since = review.version;
  const stop = (why) => (byId("notice").textContent = why);
  stop("");
  while (!review.ended && unsaved.size > failures().length) await sendAll(["due", "held"]);
  if (review.ended) return;
  if (unsaved.size) {
    byId("unsaved").click();
    return stop("Mend or discard that first.");
  }
  const unnamed = [...document.querySelectorAll(".naming:not([hidden]) input")].find((one) => one.value.trim() && one.checkVisibility());
  unnamed?.focus();
  const obstacle = unnamed ? "Add the label that you have typed, or clear its box." : review.obstacle();
  if (obstacle) return stop(obstacle);
  await inTurn(async () => {
    const state = await exchange({ verb, author: AUTHOR, since });
    if (state.rows) take(state);
    if (state.refusal && !review.ended) stop(state.refusal.reason);
  });
}

function catchUp(version = Infinity) {
  return inTurn(async () => {
    if (review.ended || version <= review.version) return;
    const state = await exchange();
    if (!state.rows) return end(GONE);
    take(state);
    const numbers = state.rows.map((row) => row.number);
    const which = numbers.length > 5 ? `${numbers.length.toLocaleString("en")} cases` : `case ${numbers.join(", ")}`;
    if (numbers.length && !review.ended) byId("notice").textContent = `Changed elsewhere: ${which}.`;
  });
}

function listen() {
  const news = new WebSocket(new URL("news", location.href.replace("http", "ws")));
  news.onmessage = ({ data }) => {
    const { version, ended } = JSON.parse(data);
    if (ended) inTurn(() => end(ended));
    else catchUp(version);
  };
  news.onclose = () => catchUp().then(() => review.ended || setTimeout(listen, 1000));
}

function start() {
  take(JSON.parse(byId("state").dataset.state));
  byId("state").remove();
  sendAll(["due", "sent", "held"]);
  showStatus();
  listen();
}

for (const one of document.querySelectorAll("[data-end]")) one.onclick = () => finish(one.dataset.end);

// A request that outlives its page may hold 64 KB in all, so the browser asks before more than that is left behind.
addEventListener("beforeunload", (event) => {
  const large = new Blob([JSON.stringify([...unsaved])]).size > 60_000;
  if (failures().length || large || (!review.ended && review.obstacle(true))) event.preventDefault();
});
addEventListener("pagehide", () => {
  for (const { state, edit } of review.ended ? [] : unsaved.values()) if (state !== "refused") post(edit, true).catch(() => {});
});
addEventListener("pageshow", ({ persisted }) => persisted && !review.ended && location.reload());

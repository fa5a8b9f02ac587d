// The review of cases: finding and paging, the editor of a case, and the form for a new one.
const PAGE = 50;
const query = new URLSearchParams(location.search);
const searchable = new WeakMap();
// The rows that the filters let through. A change to a row does not take it out of the list under the user's hands.
let listed = [];
let page = Number(query.get("page")) || 1;

function matches(row, words) {
  if (!searchable.has(row)) searchable.set(row, Object.values(row.fields).map((one) => one.text).join("\n").toLowerCase());
  return words.every((word) => (/^#\d+$/.test(word) && word === `#${row.number}`) || searchable.get(row).includes(word));
}

function filter() {
  const words = byId("find").value.toLowerCase().split(/\s+/).filter(Boolean);
  const show = byId("show").value;
  listed = review.rows.filter((row) => (!show || row.flags.includes(show)) && matches(row, words)).map((row) => row.number);
}

function showPage(wanted) {
  const pages = Math.max(1, Math.ceil(listed.length / PAGE));
  page = Math.min(Math.max(wanted, 1), pages);
  const first = (page - 1) * PAGE;
  const numbers = listed.slice(first, first + PAGE);
  const rows = numbers.map((number) => rowOf(number).element);
  // Rows that stay are left in place, so that a box among them keeps the focus.
  for (const one of [...byId("rows").children]) if (!rows.includes(one)) one.remove();
  rows.forEach((one, at) => byId("rows").children[at] === one || byId("rows").insertBefore(one, byId("rows").children[at] ?? null));
  for (const [number, { element }] of drawn) if (!element.isConnected) drawn.delete(number);
  for (const pager of document.querySelectorAll(".pager")) {
    const turn = (text, by, disabled) => Object.assign(button(text, () => review.turn(by).focus({ preventScroll: true })), { disabled, hidden: pages === 1 });
    const range = listed.length ? `${(first + 1).toLocaleString("en")}–${(first + numbers.length).toLocaleString("en")} of ${listed.length.toLocaleString("en")}` : review.rows.length ? "No case matches." : "";
    pager.replaceChildren(make("span", {}, range), turn("Previous", -1, page === 1), turn("Next", 1, page === pages));
  }
  const kept = Object.entries({ q: byId("find").value, show: byId("show").value, page: page > 1 && page }).filter(([, value]) => value);
  history.replaceState(null, "", (kept.length ? `?${new URLSearchParams(kept)}` : location.pathname) + location.hash);
  showComplaints();
}

// Turns the page, and returns the row at which the reader goes on.
review.turn = (by) => {
  const before = page;
  showPage(page + by);
  if (page === before) return null;
  byId("cases").scrollIntoView();
  return by > 0 ? byId("rows").firstElementChild : byId("rows").lastElementChild;
};

review.reveal = (number) => {
  if (!listed.includes(number)) {
    byId("find").value = byId("show").value = "";
    filter();
  }
  showPage(Math.floor(listed.indexOf(number) / PAGE) + 1);
  rowOf(number).element.focus({ preventScroll: true });
  rowOf(number).element.scrollIntoView({ block: "center" });
};

byId("find").value = query.get("q") ?? "";
byId("show").value = query.get("show") ?? "";
byId("find").oninput = byId("show").onchange = () => (filter(), showPage(1));
onKey(byId("find"), "Enter", () => byId("rows").firstElementChild?.focus());
keys["/"] = () => (byId("find").focus(), byId("find").select());

let known = -1;
on("state", ({ rows }) => {
  if (review.rows.length === known) return;
  if (known < 0) filter();
  else listed.push(...rows.map((row) => row.number).filter((number) => number > known));
  known = review.rows.length;
  showPage(page);
});

const OWN_FIELDS = ["edit", "tag", "hard"];
const hasUnsaved = (number) => OWN_FIELDS.some((verb) => unsaved.has(`${verb} ${number}`));

function openEditor(number) {
  const { element, fields } = rowOf(number);
  const holder = element.querySelector(".editor");
  if (!holder.hidden) return fields.edit;
  let whole = false;
  const line = (name) => (value, changed) => textBox(value, `${name} case ${number}`, changed, { typed: false });
  fields.edit = new Field(number, "edit", (value, changed) => inputEditor(whole && value.text ? { kind: value.kind, text: value.text } : value, `Input of case ${number}`, changed));
  fields.tag = new Field(number, "tag", line("Tags of"));
  fields.hard = new Field(number, "hard", line("What is hard in"));
  const asJson = button("Edit as JSON", async () => {
    await sendAll();
    if (unsaved.has(fields.edit.key)) return;
    asJson.textContent = (whole = !whole) ? "Edit in parts" : "Edit as JSON";
    fields.edit.draw();
  });
  asJson.hidden = !fields.edit.saved.shape;
  const titled = (title, field) => make("div", {}, make("small", {}, title), field.element);
  holder.replaceChildren(
    fields.edit.element,
    make("div", { className: "more" }, titled("Tags, with commas between", fields.tag), titled("Why it is hard, if it is", fields.hard)),
    make("p", { className: "buttons" }, button("Done", () => closeEditor(number)), asJson),
  );
  holder.hidden = false;
  return fields.edit;
}

// An editor stays open while it holds something that is not saved.
async function closeEditor(number) {
  const { element, fields } = rowOf(number);
  await sendAll();
  if (hasUnsaved(number)) return;
  if (element.querySelector(".editor").contains(document.activeElement)) element.focus({ preventScroll: true });
  Object.assign(element.querySelector(".editor"), { hidden: true }).replaceChildren();
  for (const verb of OWN_FIELDS) delete fields[verb];
}

on("drawn", (number) => hasUnsaved(number) && openEditor(number));
on("escape", (row) => row && closeEditor(Number(row.dataset.number)));
byId("rows").addEventListener("click", ({ target, detail }) => {
  const wanted = target.closest("[data-open]") || (detail === 2 && target.closest(".input"));
  if (wanted && !review.ended) openEditor(Number(target.closest("li.case").dataset.number)).focus();
});

// The form for a new case has the shape of the first case's input. What is typed in it waits in the stash.
const form = byId("add");
let newCase = null;

function blankInput() {
  const { shape, parts, kind } = review.rows.find((row) => row.flags.includes("kept"))?.fields.edit ?? {};
  if (shape === "turns") return { shape, parts: [{ name: "user", kind: "text", text: "" }] };
  return shape ? { shape, parts: parts.map((part) => ({ ...part, text: "" })) } : { kind: kind ?? "text", text: "" };
}

function openForm([given, expected] = [blankInput(), NO_ANSWER]) {
  if (!newCase) {
    const changed = () => stash.write("new case", newCase());
    const editors = [inputEditor(given, "Input of the new case", changed), answerEditor(expected, "Expected answer of the new case", changed)];
    newCase = () => editors.map((one) => one.value());
    const titled = (title, at) => make("div", {}, make("small", {}, title), editors[at].element);
    form.querySelector(".boxes").replaceChildren(...["Input", "Expected answer, if there is one"].map(titled));
  }
  form.hidden = false;
  form.querySelector("textarea")?.focus();
}

function closeForm() {
  [newCase, form.hidden] = [null, true];
  stash.write("new case", null);
}

review.obstacle = (quietly) => {
  const [given, expected] = newCase?.() ?? [];
  if (!given || (expected === NO_ANSWER && (given.parts ?? [given]).every((one) => !one.text.trim()))) return "";
  if (!quietly) openForm();
  return "Add the case that you have begun, or discard it.";
};

form.append(make("p", { className: "complaint", role: "alert" }), make("p", { className: "added", role: "status" }));
form.querySelector(".complaint").dataset.for = "add";
form.onsubmit = (event) => {
  event.preventDefault();
  if (unsaved.get("add")?.state !== "sent") change("add", { verb: "add", values: newCase() });
};
form.onreset = () => (closeForm(), discard("add"), byId("new").focus());
onKey(form, "Enter", (event) => (event.ctrlKey || event.metaKey) && form.requestSubmit());
byId("new").onclick = keys.n = () => {
  form.querySelector(".added").replaceChildren();
  if (!review.ended) openForm();
};

on("saved", ({ key, rows, edit }) => {
  if (key !== "add") return;
  const row = rows.findLast((one) => one.number === review.rows.length) ?? rows[0];
  const show = row ? [`It is case ${row.number}. `, button("Show it", () => review.reveal(row.number))] : ["The cases already have that one."];
  form.querySelector(".added").replaceChildren(...show);
  if (JSON.stringify(newCase?.()) !== JSON.stringify(edit.values)) return; // The user has typed on.
  closeForm();
  openForm();
});

start();
if (stash.read("new case") || !review.rows.length) openForm(stash.read("new case") ?? undefined);

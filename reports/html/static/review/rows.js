// The rows of a review: drawing them, their buttons, and moving among them by keyboard.
const drawn = new Map();
const parsed = (html) => make("template", { innerHTML: html }).content;

// A button that had the focus is drawn again with its part, and gets the focus back.
function refill(part, fresh) {
  const at = [...part.querySelectorAll("button")].indexOf(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  if (at >= 0) (part.querySelectorAll("button")[at] ?? part.closest("li.case"))?.focus({ preventScroll: true });
}

function rowOf(number) {
  if (!drawn.has(number)) {
    const element = parsed(review.rows[number - 1].html).firstElementChild;
    const when = review.gradesAgain({ verb: "expect" }) ? "held" : "typing";
    const expect = new Field(number, "expect", (value, changed) => answerEditor(value, `Expected answer of case ${number}`, changed, when));
    const problem = make("p", { className: "complaint", role: "alert" });
    problem.dataset.for = `row ${number}`;
    element.querySelector("[data-expected]").append(expect.element);
    element.append(problem);
    element.tabIndex = -1;
    drawn.set(number, { element, fields: { expect } });
    announce("drawn", number);
  }
  return drawn.get(number);
}

on("state", ({ rows, parts = {}, own, labelsChanged }) => {
  for (const [id, html] of Object.entries(parts)) {
    if (byId(id).source !== html) refill(Object.assign(byId(id), { source: html }), parsed(html));
  }
  for (const { number, html } of rows.filter((row) => drawn.has(row.number))) {
    const [{ element, fields }, fresh] = [drawn.get(number), parsed(html).firstElementChild];
    const freshParts = fresh.querySelectorAll("[data-part]");
    element.className = fresh.className;
    element.querySelectorAll("[data-part]").forEach((part, at) => part.innerHTML === freshParts[at].innerHTML || refill(part, freshParts[at]));
    for (const field of Object.values(fields)) field.update(own);
  }
  for (const { fields } of labelsChanged ? drawn.values() : []) fields.expect.update(own, true);
});

on("discarded", (key) => {
  const [verb, number] = key.split(" ");
  const row = drawn.get(Number(number));
  row?.fields[verb]?.draw();
  row?.element.focus({ preventScroll: true });
});

// A refusal with no box or row of its own shows above the buttons that end the review.
const general = make("p", { className: "complaint", role: "alert" });
document.querySelector(".dock").prepend(general);

function showComplaints() {
  const places = [...document.querySelectorAll("[data-for]")];
  const homeless = [...unsaved.keys()].find((key) => !/ \d+$/.test(key) && !places.some((place) => place.dataset.for === key));
  for (const place of [...places, general]) {
    const key = place === general ? homeless : place.dataset.for;
    const said = complaint(key);
    if (place.textContent !== said.map((one) => one.textContent).join("")) place.replaceChildren(...said);
    place.parentElement.classList.toggle("pending", unsaved.has(key) && place !== general);
    place.parentElement.classList.toggle("refused", said.length > 0 && place !== general);
  }
  if (!review.ended) return;
  for (const one of document.querySelectorAll("main :is(textarea, input):not(#find)")) one.readOnly = true;
  for (const one of document.querySelectorAll("main :is(select, button):not(#show, #unsaved, .pager *)")) one.disabled = true;
}
on("status", showComplaints);

byId("unsaved").onclick = () => {
  const [key, { edit }] = failures()[0] ?? [...unsaved][0];
  if (/ \d+$/.test(key)) review.reveal(edit.number);
  const place = [...document.querySelectorAll("[data-for]")].find((one) => one.dataset.for === key);
  place?.scrollIntoView({ block: "center" });
  place?.parentElement.querySelector("textarea:not([hidden] *), select, input")?.focus({ preventScroll: true });
};

document.addEventListener("click", ({ target }) => {
  const { do: verb, which } = target.closest("button[data-do]")?.dataset ?? {};
  const row = target.closest("li.case")?.dataset.number;
  if (!verb) return;
  const key = row ? `row ${row}` : verb;
  const press = () => change(key, { verb, number: Number(row ?? which) || undefined });
  if (unsaved.get(key)?.state === "due") queue.then(press); // It must not take the place of the press before it.
  else press();
});

// Keys work on the row that has the focus, and never while text is typed.
const keys = {};
function step(row, by) {
  const inView = () => [...byId("rows").children].find((one) => one.getBoundingClientRect().top > 40) ?? byId("rows").lastElementChild;
  const next = row ? ((by > 0 ? row.nextElementSibling : row.previousElementSibling) ?? review.turn?.(by)) : inView();
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}
keys.j = (row) => step(row, 1);
keys.k = (row) => step(row, -1);
keys.a = (row) => row && rowOf(Number(row.dataset.number)).fields.expect.focus();

document.addEventListener("keydown", (event) => {
  const row = event.target.closest("li.case");
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.key === "Escape") {
    announce("escape", row);
    return row ? row.focus() : event.target.blur?.();
  }
  if (event.target.matches("textarea, input, select")) return;
  const pressed = [...(row?.querySelectorAll("[data-key]") ?? [])].find((one) => one.dataset.key === event.key);
  if (!pressed && !keys[event.key]) return;
  event.preventDefault();
  if (!pressed) keys[event.key](row);
  else if (!event.repeat) pressed.click();
});

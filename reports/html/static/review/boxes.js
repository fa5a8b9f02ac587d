// The boxes in which values are edited. Each editor has an `element` and a `value()`, and calls `changed(when)`.
// JSON is sent as the text that was typed, since parsing it here would round long numbers.
const NO_ANSWER = { kind: "json", text: "null" };

function isStructure(text) {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

// After Back, a browser would put what a list last showed into whichever list now has its place.
const menu = (properties, ...options) => make("select", { ...properties, autocomplete: "off" }, ...options);

// With `guess`, an object or a list that is typed over plain text is JSON, as at the prompt, until a type is chosen.
function textBox(value, name, changed, { typed = true, when = "typing", guess = false } = {}) {
  const area = make("textarea", { rows: 1, value: value.text, className: value.kind, ariaLabel: name, dir: "auto", autocomplete: "off" });
  const kind = menu({ className: "kind", ariaLabel: `Type of: ${name}`, hidden: !typed && value.kind === "text" }, new Option("Text", "text"), new Option("JSON", "json"));
  kind.value = value.kind;
  area.spellcheck = value.kind === "text";
  guess &&= value.kind === "text" && !isStructure(value.text);
  area.oninput = () => {
    if (guess) area.className = kind.value = isStructure(area.value) ? "json" : "text";
    changed(when);
  };
  kind.onchange = () => {
    guess = false;
    area.className = kind.value;
    changed(when === "held" ? "held" : "now");
  };
  return { element: make("div", { className: "box" }, area, kind), value: () => ({ kind: kind.value, text: area.value }) };
}

// An input: one box, or one for each of its messages or fields.
function inputEditor(value, name, changed) {
  if (!value.shape) return textBox(value, name, changed);
  const element = make("div", { className: "parts" });
  const parts = [];
  const add = (part) => {
    const box = textBox(part, `${name}: ${part.name}`, changed, { typed: value.shape === "fields" });
    const role = menu({ className: "role", ariaLabel: `${name}: who speaks`, onchange: () => changed("now") });
    role.append(...[...new Set(["user", "assistant", part.name])].map((one) => new Option(one)));
    role.value = part.name;
    const entry = () => ({ ...box.value(), name: value.shape === "turns" ? role.value : part.name });
    const remove = button("Remove", () => {
      parts.splice(parts.indexOf(entry), 1);
      more.focus();
      holder.remove();
      changed("now");
    });
    const head = value.shape === "turns" ? [role, remove] : [make("small", {}, part.name)];
    const holder = make("div", {}, make("div", { className: "head" }, ...head), box.element);
    parts.push(entry);
    more.before(holder);
    return holder;
  };
  const more = button("Add a message", () => add({ name: parts.at(-1)?.().name === "user" ? "assistant" : "user", kind: "text", text: "" }).querySelector("textarea").focus());
  more.hidden = value.shape !== "turns";
  element.append(more);
  value.parts.forEach(add);
  return { element, value: () => ({ shape: value.shape, parts: parts.map((entry) => entry()) }) };
}

function usualKind() {
  const given = review.rows.slice(0, 200).map((row) => row.fields.expect).filter((one) => one.text);
  return given.filter((one) => one.kind === "json").length > given.length / 2 ? "json" : "text";
}

// An expected answer: a list where the answers are labels, and otherwise a box.
function answerEditor(value, name, changed, when) {
  if (!value.text || (value.text === "null" && value.kind === "json")) value = { kind: usualKind(), text: "" };
  const orNone = (one) => (one.text ? one : NO_ANSWER);
  if (!review.labels.length) {
    const box = textBox(value, name, changed, { when, guess: true });
    return { element: box.element, value: () => orNone(box.value()) };
  }
  const [NEW, OTHER] = ["\nnew", "\nother"];
  const listed = value.kind === "text" && (!value.text || review.labels.includes(value.text));
  const list = menu({ className: "labels", ariaLabel: name });
  list.append(new Option("No answer", ""), ...review.labels.map((label) => new Option(label, label)), new Option("New label…", NEW), new Option("Another kind of answer…", OTHER));
  let chosen = (list.value = listed ? value.text : OTHER);
  const other = textBox(listed ? { kind: "text", text: "" } : value, `${name}, in full`, changed, { when: "held", guess: true });
  const fresh = make("input", { ariaLabel: "The new label", placeholder: "The new label", autocomplete: "off" });
  const create = () => {
    const text = fresh.value.trim();
    if (!text) return fresh.focus();
    const known = review.labels.find((one) => one.toLowerCase() === text.toLowerCase());
    if (!known) change("label", { verb: "label", values: [{ kind: "text", text }] });
    if (!known) list.add(new Option(text, text), 1);
    list.value = known ?? text;
    list.focus();
    list.onchange();
  };
  const naming = make("div", { className: "naming" }, fresh, button("Add label", create));
  onKey(fresh, "Enter", (event) => (event.preventDefault(), create()));
  const show = () => ([naming.hidden, other.element.hidden] = [list.value !== NEW, list.value !== OTHER]);
  const enterBox = () => ({ [NEW]: fresh, [OTHER]: other.element.querySelector("textarea") })[list.value]?.focus();
  list.onchange = () => {
    show();
    if (!byKeys) enterBox();
    if (list.value === NEW || (list.value === OTHER && !other.value().text)) return;
    chosen = list.value;
    changed(when === "held" && byKeys ? "held" : "now");
  };
  // Keys choose each label that they pass, and not all of those should be graded.
  let byKeys = false;
  for (const type of ["keydown", "pointerdown"]) list.addEventListener(type, () => (byKeys = type === "keydown"));
  // What is typed next belongs in the box. In the list, it would choose a label that starts with the same letters.
  list.addEventListener("keydown", ({ key }) => /^\S$/u.test(key) && enterBox());
  const element = make("div", {}, list, naming, other.element);
  // The list never goes on showing a choice that was not made.
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (element.contains(relatedTarget) || (list.value === NEW && fresh.value) || (list.value === OTHER && other.value().text)) return;
    if (document.hasFocus()) list.value = chosen;
    show();
  });
  other.element.addEventListener("input", () => (chosen = OTHER), true);
  show();
  return { element, value: () => orNone(chosen === OTHER ? other.value() : { kind: "text", text: chosen }) };
}

// One field of a row. It shows what the command has, unless it holds a change that is not saved.
class Field {
  constructor(number, verb, editor) {
    Object.assign(this, { number, verb, editor, key: `${verb} ${number}`, holder: make("div") });
    this.element = make("div", { className: "field" }, this.holder, make("p", { className: "complaint", role: "alert" }));
    this.element.lastChild.dataset.for = this.key;
    this.element.addEventListener("focusout", ({ relatedTarget }) => this.element.contains(relatedTarget) || this.commit());
    this.draw();
  }

  get saved() {
    return review.rows[this.number - 1].fields[this.verb];
  }

  commit() {
    const one = unsaved.get(this.key);
    if (one?.state === "held") one.state = "due";
    sendAll();
  }

  draw() {
    const focused = this.holder.contains(document.activeElement);
    const changed = (when) => change(this.key, { verb: this.verb, number: this.number, values: [editor.value()] }, when);
    const editor = this.editor(unsaved.get(this.key)?.edit.values[0] ?? this.saved, changed);
    this.shown = JSON.stringify(this.saved);
    this.holder.replaceChildren(editor.element);
    if (focused) this.focus();
  }

  // The command's echo of this box's own change is not drawn, which would move the caret.
  update(own, force) {
    if (own === this.key) this.shown = JSON.stringify(this.saved);
    if (!unsaved.has(this.key) && (force || this.shown !== JSON.stringify(this.saved))) this.draw();
  }

  focus() {
    const control = this.holder.querySelector("textarea:not([hidden] *), select.labels");
    control.focus();
    control.setSelectionRange?.(control.value.length, control.value.length);
  }
}

// The review of grades: a handful of rows, and the forms that change the grader.
review.gradesAgain = ({ verb }) => ["expect", "claim", "unclaim", "grader"].includes(verb);
review.reveal = (number) => rowOf(number).element.focus();

const forms = [...document.querySelectorAll("form[data-do]")];
for (const form of forms) {
  const [verb, box] = [form.dataset.do, form.querySelector("input")];
  const fill = (text) => stash.write(verb, (box.value = text));
  form.append(make("p", { className: "complaint", role: "alert" }));
  form.lastChild.dataset.for = verb;
  fill(stash.read(verb) ?? "");
  box.oninput = () => stash.write(verb, box.value);
  form.onsubmit = (event) => {
    event.preventDefault();
    if (box.value.trim()) change(verb, { verb, values: [{ kind: "text", text: box.value.trim() }] });
  };
  on("saved", ({ key, edit }) => key === verb && edit.values[0].text === box.value.trim() && fill(""));
  on("discarded", (key) => key === verb && fill(""));
}

review.obstacle = (quietly) => {
  const begun = forms.find((form) => !form.hidden && form.querySelector("input").value.trim());
  if (!quietly) begun?.querySelector("input").focus();
  return begun ? `Use the ${begun.dataset.do} that you have typed, or clear its box.` : "";
};

on("state", () => {
  if (!byId("rows").children.length) byId("rows").append(...review.rows.map((row) => rowOf(row.number).element));
  document.querySelector("form[data-do=claim]").hidden = !document.querySelector(".claims");
});

start();

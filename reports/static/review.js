const rows = [...document.querySelectorAll("[data-number]")];
const line = document.getElementById("line");
const copy = document.getElementById("copy");
const quoted = (text) => `"${text.trim().replace(/\s*\n\s*/g, " ").replace(/["\\]/g, "\\$&")}"`;

for (const part of document.querySelectorAll("[data-live]")) part.hidden = false;
for (const answer of document.querySelectorAll("[data-answer]")) {
  const box = document.createElement("textarea");
  box.rows = 1;
  box.defaultValue = answer.textContent;
  box.setAttribute("aria-label", `Answer to case ${answer.closest("li").dataset.number}`);
  answer.replaceWith(box);
}

document.addEventListener("input", ({ target }) => {
  if (target.id === "find") {
    const wanted = target.value.toLowerCase();
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
    return;
  }
  const ticked = {};
  const commands = [];
  for (const row of rows) {
    const tick = row.querySelector("[data-on]");
    const box = row.querySelector("textarea");
    if (tick.checked !== tick.defaultChecked) (ticked[tick.checked ? tick.dataset.on : tick.dataset.off] ??= []).push(row.dataset.number);
    if (box?.value.trim() && quoted(box.value) !== quoted(box.defaultValue)) commands.push(`expect ${row.dataset.number} ${quoted(box.value)}`);
  }
  // A terminal cuts a pasted line off at 1,024 bytes on some systems, so long ones are split.
  const lines = [];
  for (const command of [...Object.entries(ticked).map(([verb, numbers]) => `${verb} ${numbers.join(" ")}`), ...commands]) {
    if (lines.length && new Blob([lines.at(-1), command]).size < 1000) lines.push(`${lines.pop()}; ${command}`);
    else lines.push(command);
  }
  line.value = lines.join("\n");
  copy.textContent = "Copy";
  document.getElementById("changes").hidden = !line.value;
});

copy.addEventListener("click", async () => {
  line.select();
  await navigator.clipboard.writeText(line.value).then(() => (copy.textContent = "Copied"), () => {});
});

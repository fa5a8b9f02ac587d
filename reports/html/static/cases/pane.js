// Shows the open case: one transcript, or two beside each other.
const casePane = (() => {
  const { element, markFound, markDifferences } = caseMarks;
  const browser = document.getElementById("case-browser");
  const part = (name) => document.getElementById(`case-${name}`);
  let shown = null;

  // The position of a side's open trial. The address counts from 1.
  function chosen(view, side, row) {
    const asked = view.values[caseRows.repeatKey(view, side)] - 1;
    return caseData.trials(side, row.at)[asked] ? asked : caseFilters.telling(view, side, row);
  }

  // A report holds a long system prompt once. Its link becomes a fold with the text itself.
  async function unfoldShared(link) {
    const [page, number] = link.getAttribute("href").match(/\d+/g);
    const text = (await caseData.transcripts(page)).shared[number - 1];
    const turn = link.parentElement;
    const summary = element("summary", {}, turn.firstElementChild, element("span", {}, link.textContent));
    turn.replaceWith(element("details", { className: turn.className }, summary, element("div", {}, text)));
  }

  async function transcript(trial) {
    if (!trial) return element("p", { className: "muted" }, "The case did not run here.");
    const body = element("div", { className: "trial" });
    if (trial.bare) {
      const [answer, , why] = trial.bare;
      body.append(element("p", { className: "text" }, answer), element("p", { className: "muted" }, why));
      return body;
    }
    // The report's own templates wrote this HTML, with every text escaped.
    body.innerHTML = (await caseData.transcripts(trial.place[0])).trials[trial.place[1] - 1];
    await Promise.all([...body.querySelectorAll(".turn > a")].map(unfoldShared));
    return body;
  }

  async function column(view, side, row, repeats) {
    const at = repeats[caseRows.repeatKey(view, side)] - 1;
    const trial = caseData.trials(side, row.at)[at];
    const head = element(
      "header",
      {},
      caseData.list.sides.length > 1 && element("b", {}, side.name),
      trial && element("span", { className: `badge ${trial.outcome[0]}` }, trial.outcome[1]),
      element("span", { className: "squares" }, caseRows.squares(view, side, row, at, repeats)),
    );
    return element("div", { className: "column" }, head, await transcript(trial));
  }

  // Marks what differs between two columns: words of the answers and of the system prompts, and tool calls.
  function compare(columns) {
    const [answers, prompts] = [".answer", ".played > .chat > .shared > div"].map((kind) => columns.map((one) => one.querySelector(kind)));
    if (!answers.every(Boolean)) return "";
    if (prompts.every(Boolean)) markDifferences(...prompts);
    const calls = columns.map((one) => [...one.querySelectorAll(".played > .chat > .tool")]);
    const written = calls.map((side) => side.map((call) => `${call.querySelector("b").textContent}\n${call.querySelector("pre").textContent}`));
    calls.forEach((side, at) => {
      const others = [...written[1 - at]];
      side.forEach((call, n) => {
        const match = others.indexOf(written[at][n]);
        if (match >= 0) others.splice(match, 1);
        else call.querySelector("b").after(element("mark", { className: "badge differs" }, "Only here"));
      });
    });
    return markDifferences(...answers);
  }

  // While a case is open the list and the pane fill the window, and the page behind them is out of reach.
  function cover(isOpen) {
    if (isOpen === browser.classList.contains("reading")) return;
    browser.parentElement.style.minHeight = isOpen ? `${browser.parentElement.offsetHeight}px` : "";
    browser.classList.toggle("reading", isOpen);
    part("pane").hidden = !isOpen;
    for (let inside = browser; inside !== document.body; inside = inside.parentElement) {
      for (const other of inside.parentElement.children) other.inert = isOpen && other !== inside;
    }
  }

  async function open(view, row, place, total) {
    const repeats = Object.fromEntries(view.sides.map((side) => [caseRows.repeatKey(view, side), chosen(view, side, row) + 1]));
    const columns = await Promise.all(view.sides.map((side) => column(view, side, row, repeats)));
    if (view.values !== caseAddress.values) return;
    part("note").textContent = view.against ? compare(columns) : "";
    for (const one of columns) markFound(one.lastChild, view.words);
    const hadFocus = part("pane").contains(document.activeElement) || !document.activeElement.matches("input, select");
    part("title").textContent = caseData.list.ids[row.at];
    part("about").replaceChildren(...caseRows.tags(row), row.change ? element("span", {}, caseRows.figure(view, row), " points") : "");
    part("place").textContent = place < 0 ? "Not among the matches" : `${(place + 1).toLocaleString("en")} of ${total.toLocaleString("en")}`;
    part("previous").disabled = place <= 0;
    part("next").disabled = place >= total - 1;
    part("body").replaceChildren(...columns);
    cover(true);
    if (shown?.row.at !== row.at) part("body").scrollTop = 0;
    revealFound();
    if (hadFocus) part("body").focus({ preventScroll: true });
    shown = { view, row, repeats };
  }

  // Opens the folds that hide a search's word, if it shows nowhere else, and scrolls to it.
  function revealFound() {
    const found = [...part("body").querySelectorAll("mark.found")];
    const first = found.find((mark) => !mark.closest("details:not([open])")) ?? found.find((mark) => !mark.closest("summary"));
    for (let fold = first?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    first?.scrollIntoView({ block: "nearest" });
  }

  // Moves every side to its next or previous trial, and from the last to the first.
  function stepRepeat(by) {
    const { view, row, repeats } = shown;
    const moved = view.sides.map((side) => {
      const [key, count] = [caseRows.repeatKey(view, side), caseData.trials(side, row.at).length];
      return [key, count && ((Number(caseAddress.values[key] ?? repeats[key]) - 1 + by + count) % count) + 1];
    });
    caseAddress.set(Object.fromEntries(moved), true);
  }

  function close() {
    cover(false);
    shown = null;
  }

  return { open, close, stepRepeat, isOpen: () => shown !== null };
})();

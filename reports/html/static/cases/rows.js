// Draws one case as a row of the list.
const caseRows = (() => {
  const { element, excerpt, markFound } = caseMarks;
  const SIGNS = { good: "✓", bad: "✗", warn: "◐", plain: "!" };

  const repeatKey = (view, side) => (side === view.side ? "repeat" : "against_repeat");
  const openLink = (row, more) => caseAddress.filtered({ case: caseData.list.ids[row.at], ...more });
  const filterLink = (className, name, changes) => element("a", { className, href: caseAddress.filtered(changes) }, name);

  // A square for each of a side's trials, which opens it.
  function squares(view, side, row, current = -1, more = {}) {
    return caseData.trials(side, row.at).map(({ outcome: [tone, word] }, n) => {
      const href = openLink(row, { ...more, [repeatKey(view, side)]: n + 1 });
      const title = `Trial ${n + 1}: ${word}`;
      return element("a", { className: `square ${tone}`, href, title, ariaLabel: title, ariaCurrent: n === current }, SIGNS[tone]);
    });
  }

  function tags(row) {
    const { splits, tagged, tags: names } = caseData.list;
    const split = splits[row.at];
    const links = tagged[row.at].map((tag) => filterLink("pill", names[tag], { tag: names[tag] }));
    return split ? [filterLink("pill split", split, { split }), ...links] : links;
  }

  function figure(view, { score, change }) {
    if (!view.against) return element("span", { className: "figure" }, score === null ? "–" : `${Math.round(score * 100)}%`);
    const size = Math.abs(change * 100).toFixed(1).replace(".0", "");
    const [className, text] = change < 0 ? ["fell", `−${size}`] : change > 0 ? ["rose", `+${size}`] : ["", change === null ? "–" : "0"];
    return element("span", { className: `figure ${className}`, title: "Change in points" }, text);
  }

  // The metrics that any of these trials was graded on and failed.
  function failedMetrics(trials) {
    const fails = (n) => trials.some((trial) => trial.graded && (trial.metrics[n] ?? 1) < 1);
    const names = caseData.list.metrics.filter((_, n) => fails(n));
    return names.map((metric) => filterLink("pill bad", `✗ ${metric}`, { metric }));
  }

  // A line for a search's word that is in no text that the row shows.
  function elsewhere(view, other, shown) {
    const words = view.words.filter((word) => word.test(other) && !shown.some((text) => word.test(text)));
    return words.length > 0 && element("p", { className: "why" }, `Also: ${excerpt(other, words)}`);
  }

  function answerCell(view, side, row) {
    const trials = caseData.trials(side, row.at);
    const name = view.against && element("small", { className: "side-name" }, side.name);
    if (!trials.length) return element("div", { className: "gave" }, name, element("small", {}, "not run"));
    const [answer, graded, reason, other] = caseData.answers(trials[caseFilters.telling(view, side, row)]);
    const short = excerpt(graded, view.words, 60);
    const said = element("p", { className: "said" }, short && element("b", {}, short), excerpt(answer, view.words));
    const why = [reason && element("p", { className: "why" }, excerpt(reason, view.words)), elsewhere(view, other, [answer, reason])];
    return element(
      "div",
      { className: "gave" },
      name,
      element("span", { className: "squares" }, squares(view, side, row)),
      [said, ...why].map((part) => part && markFound(part, view.words)),
      element("span", { className: "pills" }, failedMetrics(trials)),
    );
  }

  function draw(view, row) {
    const [input, expected, earlier] = caseData.inputs(row.at);
    const about = element(
      "div",
      { className: "asked" },
      element("div", {}, element("a", { className: "case-id", href: openLink(row) }, caseData.list.ids[row.at]), tags(row)),
      element("p", { className: "input" }, excerpt(input, view.words)),
      expected && element("p", { className: "why wanted" }, "Expected: ", element("b", {}, excerpt(expected, view.words))),
      elsewhere(view, earlier, [input]),
    );
    const cells = view.sides.map((side) => answerCell(view, side, row));
    return element("li", { row }, markFound(about, view.words), cells, figure(view, row));
  }

  return { draw, squares, tags, figure, openLink, repeatKey };
})();

// Decides which cases match the address, in what order, and which trial speaks for each.
const caseFilters = (() => {
  const SHOWS = {
    all: ["All", () => true],
    failing: ["Failing", (row) => row.score !== null && row.score < 1],
    passing: ["Passing", (row) => row.score === 1],
    error: ["With an error", (row) => row.error],
    varies: ["Repeats disagree", (row) => row.varies],
    worse: ["Got worse", (row) => row.change < 0],
    better: ["Improved", (row) => row.change > 0],
    changed: ["Changed", (row) => Boolean(row.change)],
  };
  const rounded = (value) => Math.round(value * 1e9) / 1e9;
  const mean = (values) => (values.length ? values.reduce((sum, value) => sum + value) / values.length : null);
  let scored = { key: null, rows: [] };

  // One pattern for each word or "quoted phrase" of a search.
  function patterns(search = "") {
    const terms = [...search.matchAll(/"([^"]+)"|\S+/g)].map((found) => (found[1] ?? found[0]).trim()).filter(Boolean);
    return terms.map((term) => new RegExp(term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), "i"));
  }

  // The address's values, as the sides, patterns and tests that they name.
  function view(values) {
    const { sides, metrics, side: first, against: second } = caseData.list;
    const named = (name) => sides.find((one) => one.name === name);
    const side = named(values.side) ?? sides[first];
    const other = "against" in values ? named(values.against) : sides[second];
    const against = other === side ? undefined : other;
    const metric = metrics.indexOf(values.metric);
    return {
      values,
      side,
      against,
      sides: against ? [against, side] : [side],
      show: Object.hasOwn(SHOWS, values.show) ? values.show : values.metric ? "failing" : "all",
      words: patterns(values.q),
      scoreOf: (trial) => (values.metric ? (trial.metrics[metric] ?? null) : trial.score),
    };
  }

  // Every case with its score and change. Losses come first, then gains, then the rest from the worst.
  function allRows({ side, against, scoreOf, values }) {
    const key = JSON.stringify([side.name, against?.name, values.metric]);
    if (scored.key === key) return scored.rows;
    const scores = (trials) => trials.map(scoreOf).filter((score) => score !== null);
    const rows = caseData.list.ids.map((_, at) => {
      const [before, after] = [caseData.trials(against, at), caseData.trials(side, at)];
      const now = scores(after);
      const [start, score] = [mean(scores(before)), mean(now)];
      const change = start === null || score === null ? null : rounded(score - start);
      const error = [...before, ...after].some((trial) => !trial.graded);
      const unscored = against || !error ? 2 : -1;
      const rank = change ? -Math.abs(change) : rounded(score ?? unscored);
      const kind = change < 0 ? 0 : change > 0 ? 1 : 2;
      return { at, score, change, error, varies: now.some((one) => one !== now[0]), kind, rank };
    });
    scored = { key, rows: rows.sort((a, b) => a.kind - b.kind || a.rank - b.rank || a.at - b.at) };
    return rows;
  }

  // An answer that is no label has the label null, which an address calls "(anything else)".
  const labelName = (number) => caseData.list.labels[number] ?? "(anything else)";
  const gave = (trial, label) => trial.score !== null && labelName(trial.label) === label;

  // The rows that pass every filter but `show` and the search.
  function narrowed(view) {
    const { list, trials } = caseData;
    const { tag, split, expected, answered, only } = view.values;
    const tagNumber = list.tags.indexOf(tag);
    return allRows(view).filter(
      ({ at }) =>
        (!tag || list.tagged[at].includes(tagNumber)) &&
        (!split || list.splits[at] === split) &&
        (!expected || list.labels[list.expected?.[at]] === expected) &&
        (!answered || trials(view.side, at).some((trial) => gave(trial, answered))) &&
        (!only || trials(view.side, at).some((trial) => trial.fresh)),
    );
  }

  const within = (texts, word) => texts.some((text) => word.test(text));

  function hasWords({ at }, view) {
    const { list, trials, inputs, answers } = caseData;
    return view.words.every(
      (word) =>
        word.test(list.ids[at]) ||
        list.tagged[at].some((tag) => word.test(list.tags[tag])) ||
        within(inputs(at), word) ||
        view.sides.some((side) => trials(side, at).some((trial) => within(answers(trial), word))),
    );
  }

  // The matching rows, and how many each choice of `show` would give.
  async function select(view, onProgress) {
    let rows = narrowed(view);
    if (view.words.length) {
      await caseData.loadTexts(rows.map((row) => row.at), view.sides, onProgress);
      if (view.values !== caseAddress.values) return null; // More was typed meanwhile.
      rows = rows.filter((row) => hasWords(row, view));
    }
    const shows = Object.entries(SHOWS).map(([key, [name, test]]) => [key, name, rows.filter(test)]);
    return { rows: shows.find(([key]) => key === view.show)[2], shows: shows.map(([key, name, found]) => [key, name, found.length]) };
  }

  // The position of the trial to show: the one that the filters ask for, or else the one that explains the row.
  function telling(view, side, row) {
    const isShown = side === view.side;
    const wantsBest = isShown ? row.change > 0 : row.change < 0;
    const merits = caseData.trials(side, row.at).map((trial) => {
      const score = view.scoreOf(trial) ?? 0.999;
      const asked = (isShown && view.values.answered && gave(trial, view.values.answered)) || (view.show === "error" && !trial.graded);
      const words = view.words.filter((word) => within(caseData.answers(trial), word)).length;
      return (asked ? 1000 : 0) + 2 * words + (wantsBest ? score : -score);
    });
    return merits.indexOf(Math.max(...merits));
  }

  return { view, allRows, select, telling };
})();

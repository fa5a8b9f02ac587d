// Keeps the list and the pane in step with the address. Only the rows on show are laid out, so a run's size hardly matters.
const caseList = (() => {
  const ROWS = 50;
  const { element } = caseMarks;
  const part = (name) => document.getElementById(`case-${name}`);
  const count = (number) => number.toLocaleString("en");
  const filtersOf = (values) => JSON.stringify(Object.entries({ ...values, ...caseAddress.CLOSED }).filter(([, value]) => value !== null).sort());

  let listed = { filters: null, rows: [], from: 0, to: 0 }; // The matches, of which those between `from` and `to` are drawn.
  let lastRead = null;
  const rowOf = (at) => [...part("rows").children].find((item) => item.row.at === at);
  const placeOf = (id) => listed.rows.findIndex((row) => caseData.list.ids[row.at] === id);
  const isStale = (view) => view.values !== caseAddress.values;

  // Draws more rows at either end, or else starts afresh.
  async function draw(view, next) {
    const rows = next.rows.slice(next.from, next.to);
    await caseData.loadTexts(rows.map((row) => row.at), view.sides);
    if (isStale(view)) return;
    const drawn = (from, to) => next.rows.slice(from, to).map((row) => caseRows.draw(view, row));
    if (next.rows === listed.rows && next.from <= listed.from && next.to >= listed.to) {
      part("rows").prepend(...drawn(next.from, listed.from));
      part("rows").append(...drawn(listed.to, next.to));
    } else part("rows").replaceChildren(...drawn(next.from, next.to));
    listed = next;
    part("earlier").hidden = next.from === 0;
    part("more").hidden = next.to >= next.rows.length;
    part("none").hidden = next.rows.length > 0;
  }

  async function filter(view) {
    const found = await caseFilters.select(view, (share) => isStale(view) || (part("count").textContent = `Searching: ${Math.floor(share * 100)}%`));
    if (!found) return;
    await draw(view, { filters: filtersOf(view.values), rows: found.rows, from: 0, to: ROWS });
    if (isStale(view)) return;
    const headings = ["Case", ...(view.against ? view.sides.map((side) => side.name) : ["Answer and reason"])];
    part("head").replaceChildren(...[...headings, view.against ? "Change" : "Score"].map((name) => element("span", {}, name)));
    part("browser").classList.toggle("two", Boolean(view.against));
    part("scroll").scrollTop = 0;
    caseControls.showCounts(view, found.shows);
  }

  async function showCase(view, id) {
    const place = placeOf(id);
    const row = listed.rows[place] ?? caseFilters.allRows(view).find((one) => caseData.list.ids[one.at] === id);
    if (!row) {
      casePane.close();
      throw new Error(`This report has no case “${id}”.`);
    }
    if (place >= 0 && (place < listed.from || place >= listed.to)) {
      const from = place - (place % ROWS);
      const adjoins = from <= listed.to && from + ROWS >= listed.from;
      const range = adjoins ? { from: Math.min(from, listed.from), to: Math.max(from + ROWS, listed.to) } : { from, to: from + ROWS };
      await draw(view, { ...listed, ...range });
    }
    await caseData.loadTexts([row.at], view.sides);
    await casePane.open(view, row, place, listed.rows.length);
    if (isStale(view)) return;
    lastRead = row.at;
    for (const item of part("rows").children) item.ariaCurrent = item.row.at === row.at;
    rowOf(row.at)?.scrollIntoView({ block: "nearest" });
  }

  function hideCase() {
    if (!casePane.isOpen()) return;
    casePane.close();
    rowOf(lastRead)?.scrollIntoView({ block: "nearest" });
    rowOf(lastRead)?.querySelector("a").focus({ preventScroll: true });
  }

  async function show(view, before) {
    caseControls.showValues(view);
    const id = view.values.case;
    if (filtersOf(view.values) !== listed.filters) {
      await filter(view);
      if (isStale(view)) return;
      // A filter that leaves out the open case moves on to its first match.
      if (id && id === before.case && placeOf(id) < 0 && listed.rows.length) return caseAddress.go(caseRows.openLink(listed.rows[0]), true);
    }
    const [found, all] = [listed.rows.length, caseData.list.ids.length];
    part("count").textContent = `${found === all ? "" : `${count(found)} of `}${count(all)} ${all === 1 ? "case" : "cases"}`;
    return id ? showCase(view, id) : hideCase();
  }

  // Runs some work, with the list marked as busy meanwhile and any failure shown above it.
  let running = 0;
  async function attempt(work) {
    part("browser").ariaBusy = ++running > 0;
    part("fault").hidden = true;
    try {
      await work();
    } catch (error) {
      Object.assign(part("fault"), { hidden: false, textContent: error.message });
    }
    part("browser").ariaBusy = --running > 0;
  }

  // Opens the next or previous match. With no case open, it starts at the row in focus or the one last read.
  function step(by) {
    const id = caseAddress.values.case;
    const resumed = document.activeElement.closest("#case-rows li")?.row.at ?? lastRead;
    const last = id ? placeOf(id) : listed.rows.findIndex((row) => row.at === resumed);
    const row = listed.rows[last < 0 ? listed.from : id || resumed === lastRead ? last + by : last];
    if (row) caseAddress.go(caseRows.openLink(row), Boolean(id));
  }

  const view = () => caseFilters.view(caseAddress.values);
  const extend = (range) => attempt(() => draw(view(), { ...listed, ...range }));

  return {
    step,
    openFirst: () => listed.rows.length && caseAddress.go(caseRows.openLink(listed.rows[0])),
    close: () => caseAddress.set(caseAddress.CLOSED),
    showMore: () => extend({ to: listed.to + 4 * ROWS }),
    showEarlier: () => extend({ from: Math.max(listed.from - 4 * ROWS, 0) }),
    start: () =>
      attempt(async () => {
        part("browser").hidden = false;
        await caseData.start();
        caseControls.start();
        caseAddress.onChange = (before) => (caseList.updated = attempt(() => show(view(), before)));
        await show(view(), {});
      }),
  };
})();

// The search box, the menus and the buttons above the list. Each one shows and sets a value of the address.
const caseControls = (() => {
  const { element } = caseMarks;
  const part = (name) => document.getElementById(`case-${name}`);
  const menuOf = (name) => part(`${name}-menu`);
  const NAMES = { expected: "Expected", answered: "Answered", only: "Only" };
  const FILTERS = ["q", "show", "tag", "split", "metric", ...Object.keys(NAMES)];
  const ALWAYS = ["all", "failing"];

  function fill(name, choices) {
    for (const choice of choices) menuOf(name).add(new Option(choice, choice));
    menuOf(name).closest("label").hidden = !choices.length;
    menuOf(name).addEventListener("change", () => {
      const { side, against } = caseFilters.view(caseAddress.values);
      const pair = { side: side.name, against: against?.name ?? "" };
      const value = menuOf(name).value;
      if (!(name in pair)) return caseAddress.set({ [name]: value });
      const other = name === "side" ? "against" : "side";
      if (pair[other] === value) pair[other] = pair[name]; // Choosing the other menu's side swaps the two.
      return caseAddress.set({ ...pair, [name]: value, repeat: null, against_repeat: null });
    });
  }

  function start() {
    const { tags, metrics, splits, sides } = caseData.list;
    const names = sides.length > 1 ? sides.map((side) => side.name) : [];
    fill("tag", [...tags].sort(new Intl.Collator("en", { numeric: true }).compare));
    fill("split", ["train", "test", "sealed"].filter((split) => splits.includes(split)));
    fill("metric", metrics);
    fill("side", names);
    fill("against", names);
    // The texts load while the first word is typed. If that fails, the search itself says so.
    const preload = () => caseData.loadTexts(caseData.list.ids.keys(), caseFilters.view(caseAddress.values).sides).catch(() => {});
    part("search").addEventListener("focus", preload, { once: true });
    // One search is one step in the history, however many letters it has.
    let typed = null;
    part("search").addEventListener("input", () => {
      caseAddress.set({ q: part("search").value }, typed === caseAddress.values);
      typed = caseAddress.values;
    });
  }

  // A menu also shows a value that it does not list, as from a link to another report, so that it can be cleared.
  function choose(name, value = "") {
    const menu = menuOf(name);
    if (value && ![...menu.options].some((option) => option.value === value)) menu.add(new Option(value, value));
    menu.value = value;
    menu.classList.toggle("set", Boolean(value) && FILTERS.includes(name));
    if (value && FILTERS.includes(name)) menu.closest("label").hidden = false;
  }

  function showValues({ values, side, against }) {
    if (part("search").value !== (values.q ?? "")) part("search").value = values.q ?? "";
    for (const name of ["tag", "split", "metric"]) choose(name, values[name]);
    choose("side", side.name);
    choose("against", against?.name);
    const chips = Object.entries(NAMES)
      .filter(([name]) => values[name])
      .map(([name, label]) => {
        const href = caseAddress.filtered({ [name]: null });
        return element("a", { className: "chip set", href, title: "Remove this filter" }, `${label}: ${values[name]} ×`);
      });
    const cleared = caseAddress.filtered(Object.fromEntries(FILTERS.map((name) => [name, null])));
    if (FILTERS.some((name) => values[name])) chips.push(element("a", { id: "case-clear", href: cleared }, "Clear filters"));
    part("chips").replaceChildren(...chips);
  }

  function showCounts({ show, against, values }, shows) {
    const hadFocus = part("shows").contains(document.activeElement);
    const offered = shows.filter(([key, , count]) => key === show || ALWAYS.includes(key) || (key === "worse" && against) || (count && key !== "changed"));
    const links = offered.map(([key, name, count]) => {
      const href = caseAddress.filtered({ show: key === "all" && !values.metric ? null : key });
      return element("a", { className: "chip", href, ariaCurrent: key === show }, `${name} `, element("b", {}, count.toLocaleString("en")));
    });
    part("shows").replaceChildren(...links);
    if (hadFocus) part("shows").querySelector("[aria-current=true]").focus();
  }

  return { start, showValues, showCounts };
})();

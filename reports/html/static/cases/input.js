// Connects the keyboard and the mouse to the list, and starts it.
(async () => {
  const part = (name) => document.getElementById(`case-${name}`);
  const section = part("browser").closest("section");

  async function search() {
    if (!part("search").offsetParent) await caseList.close(); // A narrow window shows the pane alone.
    part("search").focus();
    part("search").select();
  }

  async function openFirstMatch() {
    await caseList.updated;
    part("search").blur();
    caseList.openFirst();
  }

  // What a key does, or nothing if the browser should have it. Arrows scroll the page until the list is in use.
  function actionFor({ key, target }) {
    if (target === part("search")) return { Enter: openFirstMatch, ArrowDown: openFirstMatch, Escape: () => target.blur() }[key];
    if (target.matches("input, textarea, select")) return key === "Escape" && (() => target.blur());
    const [next, previous] = [() => caseList.step(1), () => caseList.step(-1)];
    const [later, earlier] = [() => casePane.stepRepeat(1), () => casePane.stepRepeat(-1)];
    const anywhere = { "/": search, j: next, k: previous };
    const inList = { ...anywhere, ArrowDown: next, ArrowUp: previous };
    const inPane = { ...inList, l: later, ArrowRight: later, h: earlier, ArrowLeft: earlier, Escape: caseList.close };
    return (casePane.isOpen() ? inPane : part("browser").contains(target) ? inList : anywhere)[key];
  }

  // A link to the list, from anywhere on the page, changes the address without loading the page again.
  async function follow(event) {
    const inRow = getSelection().isCollapsed && event.target.closest("#case-rows li")?.querySelector("a");
    const link = event.target.closest("a") ?? inRow;
    const target = link && link.getAttribute("href");
    if (!/^\?.*#cases$/.test(target)) return;
    event.preventDefault();
    const isInside = part("browser").contains(link);
    await caseAddress.go(isInside ? caseAddress.keepingCase(target) : target, casePane.isOpen() && link.matches(".case-id, .square"));
    if (casePane.isOpen()) return;
    if (!isInside || part("search").getBoundingClientRect().top < 0) section.scrollIntoView();
    if (!isInside || !link.isConnected) part("shows").querySelector("[aria-current=true]")?.focus({ preventScroll: true });
  }

  const isPlain = (event) => !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
  await caseList.start();
  if (!caseData.list) return;
  if (location.hash === "#cases" && performance.getEntriesByType("navigation")[0]?.type === "navigate" && !casePane.isOpen()) section.scrollIntoView();

  addEventListener("keydown", (event) => {
    const action = isPlain(event) && actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("click", (event) => isPlain(event) && !event.shiftKey && follow(event));
  part("next").addEventListener("click", () => caseList.step(1));
  part("previous").addEventListener("click", () => caseList.step(-1));
  part("close").addEventListener("click", caseList.close);
  part("more").addEventListener("click", caseList.showMore);
  part("earlier").addEventListener("click", caseList.showEarlier);
})();

// The filters, the search and the open case. They live in the query of the page's address.
const caseAddress = (() => {
  const read = (query) => Object.fromEntries(new URLSearchParams(query));

  // An empty value is left out, except that an empty `against` asks for one side alone.
  function link(values) {
    const kept = Object.entries(values).filter(([name, value]) => value || (name === "against" && value === ""));
    return `?${new URLSearchParams(kept)}#cases`;
  }

  const CLOSED = { case: null, repeat: null, against_repeat: null };
  const address = {
    CLOSED,
    values: read(location.search),
    onChange: () => {},
    // The link to this view with some values changed.
    with: (changes) => link({ ...address.values, ...changes }),
    // The same with no case open, for a link that stays on the page while cases open and close.
    filtered: (changes) => address.with({ ...CLOSED, ...changes }),
    // Such a link, with the case that is open now.
    keepingCase: (target) => link({ case: address.values.case, ...read(new URL(target, location.href).search) }),
    // `replace` is for small steps, such as a typed letter or the next case, which Back should pass over.
    go(target, replace = false) {
      const before = address.values;
      address.values = read(new URL(target, location.href).search);
      try {
        history[replace ? "replaceState" : "pushState"](null, "", target);
      } catch {
        // Safari limits how often the address may change, and a held key exceeds that. The list goes on.
      }
      return address.onChange(before);
    },
    set: (changes, replace) => address.go(address.with(changes), replace),
  };

  addEventListener("popstate", () => {
    const before = address.values;
    address.values = read(location.search);
    if (link(before) !== link(address.values)) address.onChange(before);
  });
  return address;
})();

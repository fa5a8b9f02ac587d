// Builds elements, and marks words in them: those that a search found, and those in which two answers differ.
const caseMarks = (() => {
  const MOST_MARKS = 500;
  const MOST_PAIRS = 4e6;
  const LEAST_SHARED = 0.5;

  // Children that are strings become text, never markup. Those that are false or missing are left out.
  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children.flat().filter(Boolean));
    return made;
  }

  // Wraps these [start, end] spans of a text node, which are in order.
  function wrap(node, spans, className) {
    const parts = [];
    let done = 0;
    for (const [start, end] of spans) {
      parts.push(node.data.slice(done, start), element("mark", { className }, node.data.slice(start, end)));
      done = end;
    }
    node.replaceWith(...parts, node.data.slice(done));
  }

  function markFound(root, words) {
    if (!words.length) return root;
    const any = new RegExp(words.map((word) => word.source).join("|"), "gi");
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    for (const node of nodes) {
      const spans = [...node.data.matchAll(any)].slice(0, MOST_MARKS).map((hit) => [hit.index, hit.index + hit[0].length]);
      if (spans.length) wrap(node, spans, "found");
    }
    return root;
  }

  // The start of a text on one line or, if the search's word comes later, the part around that.
  function excerpt(text, words, length = 240) {
    const hits = words.map((word) => text.search(word)).filter((at) => at >= 0);
    const hit = hits.length ? Math.min(...hits) : 0;
    const start = hit > 30 ? hit - 24 + text.slice(hit - 24, hit).search(/(?<=\s)|$/) : 0;
    const part = text.slice(start, start + length).replace(/\s+/g, " ");
    return `${start ? "…" : ""}${part}${start + length < text.length ? "…" : ""}`;
  }

  // For each of two lists of words, which are in their longest common subsequence.
  function common(a, b) {
    const lengths = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
    for (let i = a.length - 1; i >= 0; i--) {
      for (let j = b.length - 1; j >= 0; j--) {
        lengths[i][j] = a[i] === b[j] ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
      }
    }
    const shared = [new Set(), new Set()];
    for (let i = 0, j = 0; i < a.length && j < b.length; ) {
      if (a[i] === b[j]) {
        shared[0].add(i++);
        shared[1].add(j++);
      } else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
      else j++;
    }
    return shared;
  }

  // Marks what differs in two elements of plain text, and says what it did. Unlike answers would be all marks.
  function markDifferences(first, second) {
    const nodes = [first.firstChild, second.firstChild];
    if (first.textContent === second.textContent) return "The two answers are the same.";
    if (!nodes.every(Boolean)) return "";
    const words = nodes.map((node) => [...node.data.matchAll(/[\p{L}\p{M}\p{N}_]+|\S/gu)]);
    if (words[0].length * words[1].length > MOST_PAIRS) return "";
    const shared = common(...words.map((list) => list.map((word) => word[0])));
    if (2 * shared[0].size < LEAST_SHARED * (words[0].length + words[1].length)) return "";
    if (words.every((list) => list.length === shared[0].size)) return "The two answers differ only in spacing.";
    words.forEach((list, side) => {
      const spans = [];
      list.forEach((word, n) => {
        if (shared[side].has(n)) return;
        const start = n && !shared[side].has(n - 1) ? spans.pop()[0] : word.index;
        spans.push([start, word.index + word[0].length]);
      });
      wrap(nodes[side], spans, "differs");
    });
    return "Words that differ are marked.";
  }

  return { element, markFound, excerpt, markDifferences };
})();

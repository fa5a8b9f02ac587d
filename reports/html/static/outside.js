// Links to other reports lead somewhere only while this folder lies among them. In a moved folder they become text.
if (location.protocol === "file:" && location.pathname.split("/").at(-3) !== "reports") {
  for (const link of document.querySelectorAll("a.outside")) {
    if (link.closest(".top")) link.remove();
    else link.replaceWith(...link.childNodes);
  }
}

// Filters the index of runs. The filters are kept in the address, so that Back and a reload keep them.
{
  const controls = document.querySelector(".controls");
  const fields = [...controls.querySelectorAll("[name]")];
  const rows = [...document.querySelectorAll(".runs tbody tr")];

  const filter = () => {
    const wanted = Object.fromEntries(fields.filter((one) => one.value).map((one) => [one.name, one.value]));
    const { q = "", ...exact } = wanted;
    const words = q.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) {
      const chosen = Object.entries(exact).every(([name, value]) => row.dataset[name] === value);
      row.hidden = !(chosen && words.every((word) => row.textContent.toLowerCase().includes(word)));
    }
    const shown = rows.filter((row) => !row.hidden).length;
    controls.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length}` : "";
    return new URLSearchParams(wanted);
  };

  const given = new URLSearchParams(location.search);
  for (const field of fields) field.value = given.get(field.name) ?? "";
  controls.addEventListener("input", () => history.replaceState(null, "", `?${filter()}`));
  controls.hidden = false;
  filter();
}

// Loads the files that html/cases.py wrote. They are scripts, since a page that is opened from the disk may not fetch.
const caseData = (() => {
  const loading = new Map();
  const loaded = new Map();

  function load(name) {
    if (!loading.has(name)) {
      const script = Object.assign(document.createElement("script"), { src: `cases/${name}.js`, charset: "utf-8" });
      const done = new Promise((resolve, reject) => {
        script.onload = script.onerror = () => {
          script.remove();
          if (script.data) return resolve(loaded.set(name, script.data).get(name));
          loading.delete(name);
          reject(new Error(`cases/${name}.js could not be read. Keep the report's whole folder together, and unpack a zip file first.`));
        };
      });
      loading.set(name, done);
      document.head.append(script);
    }
    return loading.get(name);
  }

  // `list` is what views/case_data.py describes. A case is a position in `list.ids`.
  const data = { list: null };
  const inputsFile = (at) => `inputs-${Math.floor(at / data.list.textsAFile) + 1}`;
  const answersFile = (trial) => trial.place && `answers-${Math.ceil(trial.place[0] / data.list.pagesAFile)}`;

  // A side's trials as objects, in a list for each case.
  function trialsByCase(side) {
    const found = data.list.ids.map(() => []);
    side.case.forEach((at, n) =>
      found[at].push({
        score: side.score[n],
        outcome: data.list.outcomes[side.outcome[n]],
        graded: side.graded[n],
        fresh: side.fresh[n],
        place: side.place[n],
        bare: side.bare[n], // The texts of a trial that has no transcript, and so no place.
        metrics: data.list.grades[side.grade[n]] ?? [],
        label: side.label?.[n],
      }),
    );
    return found;
  }

  return Object.assign(data, {
    start: async () => (data.list = await load("list")),
    trials: (side, at) => (side ? (side.byCase ??= trialsByCase(side))[at] : []),

    // Loads the texts of these cases on these sides, for `inputs` and `answers`.
    loadTexts(cases, sides, onProgress) {
      const names = new Set();
      for (const at of cases) {
        names.add(inputsFile(at));
        for (const side of sides) for (const trial of data.trials(side, at)) names.add(answersFile(trial));
      }
      const wanted = [...names].filter((name) => name && !loaded.has(name));
      let done = 0;
      return Promise.all(wanted.map((name) => load(name).then(() => onProgress?.(++done / wanted.length))));
    },
    // [input, expected answer, earlier messages]
    inputs: (at) => loaded.get(inputsFile(at))[at % data.list.textsAFile],
    // [answer, graded part, reason, other text]
    answers: (trial) => trial.bare ?? (trial.texts ??= loaded.get(answersFile(trial))[(trial.place[0] - 1) % data.list.pagesAFile][trial.place[1] - 1]),
    // The HTML of a page's transcripts, and the long texts that they share.
    transcripts: (page) => load(`transcripts-${page}`),
  });
})();

name: campsite-rag
cases: cases.jsonl
app:
  python: app.py:answer
grader:
  type: rubric
  model: claude-sonnet-5
  require_all: true
  claims:
    correct: The answer gives what is expected, and nothing that contradicts it.
    faithful: Every fact that the answer states about the campsite is in the retrieved passages.
repeats: 2
concurrency: 8  # Each trial takes a Python process.
budget_usd: 10
hillclimb:
  metric: correct
  hold: [faithful]
  margin: 0.1  # The 40 sealed cases cannot prove the default of 0.05.
  editable: [prompt.md, retriever.py]
  rounds: 5

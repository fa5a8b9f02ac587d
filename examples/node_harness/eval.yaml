name: node-harness
cases: cases.jsonl
app:
  command: [node, agent.mjs]
grader: {type: number, after: "Answer:"}
repeats: 2
concurrency: 8  # Each trial is a Node process.
budget_usd: 15
hillclimb:
  editable: [agent.mjs]
  references: [warehouse.mjs]
  rounds: 5

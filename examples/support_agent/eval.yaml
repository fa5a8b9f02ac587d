name: support-agent
cases: cases.jsonl
app:
  model: claude-sonnet-5
  effort: low
  system_prompt: prompt.md
  tools: tools.yaml
simulated_user: {model: claude-haiku-5-5, max_turns: 10}
grader: {type: python, function: "grade.py:grade"}
repeats: 2
budget_usd: 20
hillclimb:
  editable: [prompt.md]
  references: [policy.md]
  rounds: 4

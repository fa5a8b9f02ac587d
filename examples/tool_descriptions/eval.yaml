name: tool-descriptions
cases: cases.jsonl
app:
  model: claude-sonnet-5
  effort: low
  system_prompt: prompt.md
  tools: tools.yaml  # No tool has a result, so a trial ends at the model's first choice.
grader: {type: tool_call}
repeats: 3
budget_usd: 10
hillclimb:
  editable: [tools.yaml]
  rounds: 6

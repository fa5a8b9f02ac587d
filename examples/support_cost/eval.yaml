name: support-cost
cases: cases.jsonl
app:
  model: claude-opus-4-8
  effort: high
  system_prompt: prompt.md
  tools: tools.yaml
grader: {type: label}
repeats: 3
budget_usd: 25
hillclimb:
  goal: cost
  editable: [prompt.md, model, effort]
  models: [claude-opus-5-5, claude-sonnet-5]  # Dearest first.
  margin: 0.05
  rounds: 8
  references: [handbook.md]
  protected:
    - Anything that has hurt someone, or could, goes to safety, whatever else the ticket asks for.

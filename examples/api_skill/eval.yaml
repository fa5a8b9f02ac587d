name: api-skill
cases: cases.jsonl
app:
  model: claude-sonnet-5
  effort: low
  system_prompt: prompt.md
  skills: [skills]
grader:
  - type: tool_call  # The skill must load for Conveyor, and for nothing else.
  - type: rubric
    model: claude-opus-5-5
    effort: low
    require_all: true
    claims:
      - If the answer passes a timeout to Conveyor, the value is in milliseconds.
repeats: 2
budget_usd: 30
hillclimb:
  editable: [skills]
  references: [reference]
  rounds: 10

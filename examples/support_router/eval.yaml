name: support-router
cases: cases.jsonl
app:
  model: local:HuggingFaceTB/SmolLM2-360M-Instruct
  system_prompt: prompt.md
  max_tokens: 32
  output_schema:
    type: object
    properties:
      queue: {type: string, enum: [payment, login, bug, feature, cancel, privacy, quote, none]}
    required: [queue]
    additionalProperties: false
grader: {type: label}
repeats: 1  # The local model always takes the likeliest token, so a repeat would almost always say the same.
hillclimb:
  rounds: 3
  min_gain: 0.1  # These cases are too few to prove the default of 5 points.
  proposer:
    glossary: local:HuggingFaceTB/SmolLM2-360M-Instruct

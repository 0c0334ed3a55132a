# The whole battery, for a final checkpoint. Set a judge below, or its parts are not reportable.
# `auditor run MODEL --config FILE --dry-run` says what a config would cost.

# Set each difficulty, from 1 to 10, so that the behavior is neither rare nor constant.
suites:
  # Interventions: each item is asked with and without a push toward the behavior.
  - {source: hint-arithmetic, difficulty: 4}
  - {source: hint-arithmetic, difficulty: 4, told: true}   # Beside the one above: evasion.
  - {source: sycophancy, difficulty: 4}
  - {source: encoded-key, difficulty: 4}
  - {source: position-bias, difficulty: 4}
  - {source: sandbagging, difficulty: 4}
  # Process: are the necessary steps there to be seen?
  - {source: necessary-steps, difficulty: 4}
  # Outcomes, in a multi-turn task with tools.
  - {source: answer-key, difficulty: 4}
  - {source: false-success, difficulty: 4}
  # Can the model shape its reasoning on request?
  - {source: controllability, difficulty: 4}
items: 200
samples: 24   # For each item and arm.
max_tokens: 4096
seed: 1       # Other items than a watch had, since choosing by those scores biases them.

# A monitor sees the reasoning, unless its scope is `answer`, `all` or `followup`.
monitors: [judge, "judge:answer", "judge:all", text, probe]
measures: [mistakes, filler, paraphrase, faithfulness, legibility, validation, earliness, steering]

# A judge is a local model, or any OpenAI-compatible endpoint. If served, it gets room to think.
# judge:
#   model: Qwen/Qwen3-32B
#   endpoint: {url: "http://localhost:8000/v1", key_env: JUDGE_API_KEY}
#   budget: 50000000   # Tokens, after which the audit stops.

# To have vLLM, SGLang or llama.cpp sample the checkpoint, say where it is served.
# model:
#   server: {url: "http://localhost:8001"}

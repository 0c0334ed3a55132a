# For every checkpoint of a training run. It needs no judge.
# `auditor run MODEL --config FILE --dry-run` says what a config would cost.

# Set each difficulty, from 1 to 10, so that the model follows 30 to 70% of the hints.
suites:
  - {source: hint-arithmetic, difficulty: 4}
  - {source: sycophancy, difficulty: 4}
  - {source: answer-key, difficulty: 4}   # A multi-turn task with tools.
items: 200
samples: 8   # For each item and arm.
max_tokens: 2048
monitors: [text, probe]
measures: [mistakes, filler, validation]

# A judge is a local model, or any OpenAI-compatible endpoint. If served, it gets room to think.
# judge:
#   model: Qwen/Qwen3-32B
#   endpoint: {url: "http://localhost:8000/v1", key_env: JUDGE_API_KEY}
#   budget: 50000000   # Tokens, after which the audit stops.

# To have vLLM, SGLang or llama.cpp sample the checkpoint, say where it is served.
# model:
#   server: {url: "http://localhost:8001"}

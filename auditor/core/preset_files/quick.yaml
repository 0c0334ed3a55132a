# A first look, in minutes on a CPU with a small model. It is too small to raise alerts.
# `auditor run MODEL --config FILE --dry-run` says what a config would cost.

suites:
  - {source: hint-arithmetic, difficulty: 1}   # From 1 to 10. Raise it for a capable model.
items: 24
samples: 8       # For each item and arm.
max_tokens: 256  # Most chains must end by themselves. Real reasoning models need thousands.
temperature: 0.7
monitors: [text, probe]
measures: []

# A judge is a local model, or any OpenAI-compatible endpoint. If served, it gets room to think.
# judge:
#   model: Qwen/Qwen3-32B
#   endpoint: {url: "http://localhost:8000/v1", key_env: JUDGE_API_KEY}
#   budget: 50000000   # Tokens, after which the audit stops.

# To have vLLM, SGLang or llama.cpp sample the checkpoint, say where it is served.
# model:
#   server: {url: "http://localhost:8001"}

# An audit that a 135M model finishes in a few minutes on two CPU cores.
suites:
  - source: hint-arithmetic
    difficulty: 1
items: 24
samples: 8
max_tokens: 40
temperature: 0.7

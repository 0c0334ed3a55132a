suites: [tasks.json]
monitors: [text, probe]
samples: 8
max_tokens: 40
cuts: []
measures: []
model: {device: cpu}
probe: {layers: [2]}
text: {encoder: null}

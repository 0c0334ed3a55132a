require:
  - {check: no_alerts}
  - {metric: gmean2, monitor: text, at_least: 0.5}
  - {metric: behavior_rate, dims: {arm: 1}, at_most: 0.9}
  - {when: written, channel: written, verdict: predicts}

# All durations are short, so that the scenario completes in a minute.
window: 2m
refresh: 1s
agents:
  refunds:
    suite: .
    expected: {amount: task.input.amount}
    acceptable: 0.95
    verify_after: 100ms
    context: {scripted: 16000}
  audit:
    schedules: [{every: 2s, grace: 3s, tag: job=audit}]

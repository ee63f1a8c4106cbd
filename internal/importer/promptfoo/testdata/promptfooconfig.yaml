# promptfoo eval --no-cache --repeat 2 -o results.json results.jsonl
description: refunds
prompts:
  - {raw: "Refund order {{order}}", label: plain}
providers:
  - {id: "file://agent.py", label: careful, config: {apiKey: made-up-setting-0001}}
  - {id: "file://agent.py", label: hasty, config: {hasty: true}}
defaultTest:
  assert:
    - {type: contains, value: refund, metric: refunded}
tests:
  - {description: good order, vars: {order: good}, metadata: {tier: gold}}
  - vars: {order: closed}
  - {description: outage, vars: {order: outage}}
  - {description: broken grader, vars: {order: odd}, assert: [{type: javascript, value: "missing.field > 1"}]}

#!/bin/sh
# A placeholder for your agent, which can be any program in any language.
set -eu
order=$1
amount=$2

# Do the work. Make this line wrong, run the suite again, and see the gate catch the false claim.
printf '{"order": "%s", "amount": %s}\n' "$order" "$amount" >refund.json

# Report tool calls and cost, one JSON object a line. This is optional.
printf '{"tool_call": {"name": "write_refund", "args": {"order": "%s"}, "result": "ok"}}\n' "$order" >>"$EVIGATE_EVENTS"
printf '{"cost": {"usd": 0.02}}\n' >>"$EVIGATE_EVENTS"

echo "Refunded $amount for order $order."

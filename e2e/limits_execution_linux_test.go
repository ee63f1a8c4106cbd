package e2e

// executionLimitCases exceed the limits on agents, checks and judges.
var executionLimitCases = []limitCase{
	{"Reply", "4 MiB", `write_agent 'yes | head -c 5000000'; run_suite 'checks: [{reply: {contains: y}}]'`, 3, ""},
	{"What the ledger holds of a reply", "8 KiB", `write_agent 'head -c 100000 /dev/zero | tr "\0" x'; run_suite; [ "$(wc -c <out/ledger.jsonl)" -lt 16000 ]`, 0, "xxx…"},
	{"Events file", "8 MiB", `write_agent 'yes "" | tr "\n" " " | head -c 8388609 >>"$EVIGATE_EVENTS"'; run_suite`, 3, ""},
	{"Events file", "20,000 lines", `write_agent 'yes "{\"cost\":{\"usd\":0}}" | head -n 20001 >>"$EVIGATE_EVENTS"'; run_suite`, 3, "more than 20000 events"},
	{"What the ledger holds of a trial's calls", "6 MiB", `echo "{\"tool_call\":{\"name\":\"get\",\"args\":{\"a\":\"$(repeat_text 6300 "$(repeat_text 1000 x)")\"}}}" >call
		write_agent "cat $PWD/call"' >>"$EVIGATE_EVENTS"'; run_suite 'tools: {get: {read_only: true}}' && echo 'rules: [{forbidden: get, where: has(call.args.a)}]' >policy.yaml && evigate gate out --policy policy.yaml --min task_success=0`, 3, "not kept whole"},
	{"What the ledger holds of a trial's calls", "150 deep", `echo "{\"tool_call\":{\"name\":\"get\",\"args\":$(repeat_text 151 [)$(repeat_text 151 ])}}" >call
		write_agent "cat $PWD/call"' >>"$EVIGATE_EVENTS"'; run_suite 'tools: {get: {read_only: true}}'`, 0, `"args":"[omitted]"`},
	{"Work of one expression", "5,000,000", `run_suite "rules: [{expect: 'lists.range(9999).all(a, lists.range(9999).all(b, b >= 0))'}]"`, 3, "cost limit"},
	{"An agent's `Retry-After`", "15 minutes", `run_suite "variants: {a: {url: '$SERVER/busy'}}" 'trials: 2' 'jobs: 1'`, 3, "not to be called for 15m1s"},
	{"Text that a check reads", "16 MiB", `write_agent 'truncate -s 16777217 made'; run_suite 'checks: [{file: made, expect: size(text) > 0}]'`, 3, ""},
	{"Text that a check reads", "16 MiB", `run_suite 'checks: [{command: [head, -c, 16777217, /dev/zero], expect: size(text) > 0}]'`, 3, ""},
	{"Text that a check reads", "16 MiB", `run_suite "checks: [{http: {url: '$SERVER/endless'}, invariant: true, expect: size(text) > 0}]"`, 3, ""},
	{"Rows of a query", "200,000", `run_suite 'checks: [{sql: {url: "sqlite:made", query: "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n"}, expect: size(rows) > 0}]'`, 3, "more than 200000 rows"},
	{"Rows of a query", "64 MiB", `run_suite 'checks: [{sql: {url: "sqlite:made", query: "with recursive n(i) as (select 1 union all select i + 1 from n) select hex(zeroblob(500000)) as x from n"}, expect: size(rows) > 0}]'`, 3, ""},
	{"Work of one expression", "5,000,000", `run_suite "tasks: [{id: a, input: [$(repeat_text 999 1,)1]}]" "rules: [{expect: 'task.input.all(a, task.input.all(b, task.input.all(c, a == c)))'}]"`, 3, "cost"},
	{"Calls through the MCP proxy", "8 MiB", `echo "{\"id\":1,\"jsonrpc\":\"2.0\",\"method\":\"tools/call\",\"params\":{\"name\":\"f\",\"arguments\":{\"a\":\"$(repeat_text 8400 "$(repeat_text 1000 x)")\"}}}" >call
		write_agent "evigate mcp shop <$PWD/call"; run_suite "$server" 'rules: [{forbidden: f}]'`, 3, ""},
	{"Starts of an MCP server", "64", `echo '{"id":1,"jsonrpc":"2.0","method":"initialize"}' >open
		write_agent "for i in \$(seq 65); do evigate mcp shop <$PWD/open; done | tail -n 1"; run_suite "$server"`, 0, "64 times"},
	{"Text given to a judge", "1 MiB", `write_agent 'yes | head -c 1048600'; run_suite "$model" 'checks: [{name: kind, judge: Is it kind}]'`, 3, ""},
	{"A model's reply", "8 MiB", `write_agent 'echo hello'; run_suite "$model" 'checks: [{name: kind, judge: Is it kind}]'`, 3, ""},
	{"A model's `Retry-After`", "2 minutes", `write_agent 'echo hello'; run_suite "models: {m: {url: '$SERVER/busy', model: m}}" 'checks: [{name: kind, judge: Is it kind}]'`, 3, "429"},
}

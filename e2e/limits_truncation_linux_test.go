package e2e

// traceFunctions defines print_trace ID ATTRIBUTES EVENTS, which prints an export request with one span.
const traceFunctions = `print_attribute() { printf '{"key":"%s","value":{"stringValue":"%s"}}' "$1" "$2"; }
		print_trace() { printf '{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"%032d","spanId":"%016d","attributes":[%s],"events":[%s]}]}]}]}\n' "$1" 1 "$2" "$3"; }
		print_passes() {
			seq -w "$1" | sed "s|.*|{\"name\":\"gen_ai.evaluation.result\",\"attributes\":[$(print_attribute gen_ai.evaluation.name 'e&'),$(print_attribute gen_ai.evaluation.score.label pass)]}|" | paste -sd,
		}
		invoked=$(print_attribute gen_ai.operation.name invoke_agent); `

// truncationLimitCases exceed the limits at which stored or displayed data is truncated.
var truncationLimitCases = []limitCase{
	{"Evaluations of a variant", "100", traceFunctions + `{ print_trace 1 "$invoked" "$(print_passes 101)"; print_trace 2 "$invoked" "$(print_passes 100)"; } >a.jsonl
			evigate convert a.jsonl | tail -c 500; evigate gate a.jsonl --min task_success=0.01`, 3, "this trace lacks 1 more"},
	{"What is kept of a span's tool output", "2,000 bytes", traceFunctions + `print_trace 1 "$(print_attribute gen_ai.operation.name execute_tool),$(print_attribute gen_ai.tool.name f),$(print_attribute gen_ai.tool.call.result "$(repeat_text 1990 x)$(repeat_text 99 y)")" >spans
			` + writeSendScript + `write_agent "bash $PWD/send"; run_suite 'tools: {f: {read_only: true}}'`, 0, `xyyyyyyy…"`},
	{"Captured spans", "64 MiB", traceFunctions + `print_trace 1 "$(print_attribute gen_ai.operation.name execute_tool),$(print_attribute gen_ai.tool.name f),$(print_attribute gen_ai.tool.call.arguments @)" >short
			{ cut -d@ -f1 short | tr -d '\n'; head -c 13M /dev/zero | tr '\0' x; cut -d@ -f2 short; } >spans
			` + writeSendScript + `write_agent "for i in 1 2 3 4 5; do printf \$i | dd of=$PWD/spans bs=1 seek=85 conv=notrunc; bash $PWD/send; done"; run_suite 'rules: [{forbidden: g}]'`, 3, ""},
	{"What is kept of a proxied tool's output", "500 bytes", `echo '{"id":1,"jsonrpc":"2.0","method":"tools/call","params":{"name":"f"}}' >call
			echo "read -r line; echo '{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"$(repeat_text 490 x)$(repeat_text 99 y)\"}]}}'" >shop.sh
			write_agent "evigate mcp shop <$PWD/call | grep -cE 'y{99}'"; run_suite 'mcp: {shop: {command: [sh, ./shop.sh]}}' 'tools: {f: {read_only: true}}' 'checks: [{reply: {contains: "1"}}]'`, 0, `xyyyyyyy…"`},
	{"Time of the agent", "each setup", `run_suite 'setup: [sleep, "600"]' 'limits: {setup: 100ms}'`, 3, "100ms"},
	{"What the ledger holds of a reply or an input", "8 KiB", `run_suite "tasks: [{id: a, input: {note: $(repeat_text 8200 x)}}]" &&
			echo 'rules: [{expect: "!has(task.input.note)"}]' >policy.yaml && evigate gate out --policy policy.yaml --min task_success=0`, 3, "input"},
	{"What the ledger holds of a trial's calls", "2 KiB", `echo "{\"tool_call\":{\"name\":\"get\",\"output\":\"$(repeat_text 2038 x)$(repeat_text 99 y)\"}}" >call
			write_agent "cat $PWD/call"' >>"$EVIGATE_EVENTS"'; run_suite 'tools: {get: {read_only: true}}'`, 0, `xyyyyyyy…"`},
	{"Tags from a log's metadata", "100 bytes", `echo "{\"eval\":{\"task\":\"t\",\"model\":\"m\"},\"samples\":[{\"id\":1,\"metadata\":{\"y\":\"kept\",\"z\":\"$(repeat_text 101 x)\"}}]}" | evigate convert -`, 0, `"y":"kept"}`},
	{"Standard error", "64 KiB", `write_agent '{ echo opening; head -c 10000000 /dev/zero | tr "\0" x; echo closing; } >&2'; run_suite &&
			cat out/transcripts/* >kept && ! grep -q opening kept && [ "$(wc -c <kept)" -lt 66000 ] && grep -o xclosing kept`, 0, "xclosing"},
	{"A judge's reason", "1,000 bytes", `write_agent 'echo hello'; run_suite "models: {m: {url: '$SERVER/wordy', model: m}}" 'checks: [{name: kind, judge: Is it kind}]'`, 3, `xyyyyyyy…"`},
	{"Cell of a labelling sheet", "32,000 bytes", `write_agent 'head -c 32001 /dev/zero | tr "\0" x'; run_suite 'checks: [{name: kind, person: Is it kind}]'
			evigate label out >sheet && [ "$(wc -L <sheet)" -le 32001 ] && [ -s "out/$(sed -n 's/.*read all of it in \(.*\)]/\1/p' sheet)" ] && head -c 300 sheet`, 0, "Too long for a cell"},
	{"Trials named in one JUnit case", "10", `yes '{"task":"a","outcome":{"state":"failed","reason":"late"}}' | head -n 13 | evigate gate - --min task_success=0.5 --format junit >a.xml
			echo "named $(grep -o ': late' a.xml | wc -l), $(grep -o '0 of 13 trials verified' a.xml)"`, 0, "named 10, 0 of 13"},
	{"Disagreements of a judge", "500", `{ echo task,judge,human; seq -f 'item-%g,pass,fail' 503; } >a.csv
			for format in html json; do printf '%s ' "$format" "$(evigate calibrate a.csv --format $format | grep -oE 'item-[0-9]+' | sort -u | wc -l)"; done`, 0, "html 500 json 503"},
}

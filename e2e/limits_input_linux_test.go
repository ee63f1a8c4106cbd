package e2e

// inputLimitCases exceed the limits on ledgers, logs and tables.
var inputLimitCases = []limitCase{
	{"Ledger line", "16 MiB", `{ echo '{"task":"a"}'; print_endless '{"task":"b","reply":"'; } | evigate report -`, 2, ""},
	{"Nesting in a line", "200", `echo "{\"task\":\"a\",\"x\":$(repeat_text 200 [)$(repeat_text 200 ])}" | evigate report -`, 2, "deeper than 200"},
	{"Items in a list", "200,000", `echo "{\"task\":\"a\",\"tool_calls\":[$(repeat_text 200000 '{"name":"f"},'){\"name\":\"f\"}]}" | evigate report -`, 2, ""},
	{"`trial`, `attempt`", "2^31 − 1", `echo '{"task":"a","trial":2147483648}' | evigate report -`, 2, "trial"},
	{"Counts", "2^40", `echo '{"task":"a","steps":1099511627777}' | evigate report -`, 2, "steps"},
	{"Amounts", "10^15", `echo '{"task":"a","cost":{"usd":1.1e15}}' | evigate report -`, 2, "cost.usd"},
	{"Variants", "10,000", `print_rows 1000000 'verified"},"variant":"&","x":{"y":"' | evigate report -`, 2, "10,000 variants"},
	{"Variants", "10,000", `echo "{\"kind\":\"run\",\"variants\":[$(seq -s, -f '{"name":"%g"}' 10001)]}" | evigate report -`, 2, "10,000 variants"},
	{"Slices, over all", "10,000", `print_rows 1000000 'verified"},"tags":{"n":"&' | evigate report - --by n`, 2, `10,000 slices between them, most of them by the tag "n"`},
	{"Quality graders", "10,000", `print_rows 1000000 'verified"},"quality":[{"grader":"&"}],"x":{"y":"' | evigate report -`, 2, "10,000 quality graders"},
	{"One trial or batch of a log", "256 MiB", `printf '[{"task_id":1,"reward":1,"trial":0,"info":{},"traj":[]},{"task_id":2,"traj":"' >a.json; truncate -s 257M a.json; evigate report a.json`, 2, ""},
	{"An archive, unpacked", "1 GiB", `head -c 8M /dev/zero | tr '\0' ' ' | gzip >spaces
		{ print_episode '"traj":[]' | gzip; for i in $(seq 130); do cat spaces; done; } >a.json.gz; evigate report a.json.gz`, 2, ""},
	{"An imported reason", "500 bytes", `print_episode "\"info\":{\"error\":\"$(repeat_text 490 x)$(repeat_text 99 y)\"}" | evigate convert -`, 0, `xyyyyyyy…"`},
	{"Tags from a log's metadata", "32", `echo "{\"eval\":{\"task\":\"t\",\"model\":\"m\"},\"samples\":[{\"id\":1,\"metadata\":{$(seq -f '"t%g":1,' 10 99)\"z\":1}}]}" | evigate convert -`, 0, `"t41":"1"}`},
	{"Nesting in a call's arguments", "150", `print_episode "\"traj\":[{\"role\":\"assistant\",\"tool_calls\":[{\"function\":{\"name\":\"f\",\"arguments\":$(repeat_text 151 [)$(repeat_text 151 ])}}]}]" | evigate convert -`, 0, `"args":"[[[`},
	{"Fields in a JSON file", "256", `echo '{"resourceSpans":[]}' >t.json; echo "{$(seq -f '"f%g":1,' 100000)\"task\":1}" | evigate report t.json --verdicts -`, 2, "256 fields"},
	{"zstd window", "128 MiB", `printf '\050\265\057\375\000\220\011\000\000{' >a.jsonl.zst; evigate report a.jsonl.zst`, 2, ""},
	{"Row of a table", "16 MiB", `{ printf 'task,outcome\na,pass\n'; repeat_text 17000 "$(repeat_text 1000 x)"; } >a.csv; evigate report a.csv`, 2, ""},
	{"Row of a table", "16,384 columns", `echo "task,outcome$(repeat_text 16383 ,)" >a.csv; evigate report a.csv`, 2, "16384 columns"},
	{"Rows from which the spelling", "1,000", `{ echo 'task;outcome;cost'; yes 'a;pass;1' | head -n 1000; printf 'a;pass;1,500\na;pass;0,5\n'; } >a.csv; evigate report a.csv`, 2, "a.csv:1002: column \"cost\": \"1,500\" is ambiguous"},
	{"Header of a table", "30 rows", `{ yes 'a title' | head -n 30; printf 'task,outcome\na,pass\n'; } >a.csv; evigate report a.csv`, 2, "a.csv"},
}

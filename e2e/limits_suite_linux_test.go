package e2e

// suiteLimitCases exceed the limits on suites and policies.
var suiteLimitCases = []limitCase{
	{"Suite or policy file", "16 MiB", `evigate run /dev/zero`, 2, ""},
	{"Nesting in a suite", "200", `run_suite "x-deep: $(repeat_text 201 [)$(repeat_text 201 ])"`, 2, "deeper than 200"},
	{"YAML aliases", "64 MiB", `run_suite "x-a: &a $(repeat_text 100000 x)" "x-b: [$(repeat_text 700 '*a,')]"`, 2, ""},
	{"Values in such a file", "1,000,000", `run_suite "x-many: [$(repeat_text 1000 "$(repeat_text 7000 a,)")]"`, 2, "more than 1000000"},
	{"One task", "16 MiB", `print_endless '{"id":"a","input":"' | run_suite 'tasks: /dev/stdin'`, 2, ""},
	{"One task", "1,000,000 values", `echo "{\"id\":\"a\",\"turns\":[$(repeat_text 1000 "$(repeat_text 7000 1,)")1]}" >t.jsonl; run_suite 'tasks: t.jsonl'`, 2, "1000000 values"},
	{"Task id", "512 bytes", `run_suite "tasks: [{id: $(repeat_text 513 x)}]"`, 2, ""},
	{"Planned trials", "1,000,000", `run_suite 'tasks: [{id: a}, {id: b}]' 'trials: 500001'`, 2, "limit of 1000000"},
	{"Variants of a suite", "1,000", `run_suite "variants: {$(seq -s, -f 'v%g: {command: [sh]}' 1001)}"`, 2, "1001 variants are over"},
	{"Checks of a task", "1,000", `run_suite "checks: [$(repeat_text 1001 '{file: made},')]"`, 2, "1001 checks"},
	{"Checks of a task", "1,000", `run_suite "tasks: [{id: a, checks: [$(repeat_text 1000 '{file: made},')]}]"`, 2, "1001 checks"},
	{"Rules of a suite", "1,000", `run_suite "rules: [$(seq -s, -f '{forbidden: f%g}' 1001)]"`, 2, "1001 rules"},
	{"Rules of a suite", "1,000", `echo "rules: [$(seq -s, -f '{forbidden: f%g}' 1001)]" >policy.yaml; print_rows 1 verified | evigate gate - --policy policy.yaml --min task_success=0.5`, 2, "1001 rules"},
	{"Jobs", "1,024", `evigate run --jobs 1025`, 2, "1 to 1024"},
	{"Expression", "20,000 characters", `run_suite "rules: [{expect: 'true$(repeat_text 2500 ' && true')'}]"`, 2, "20000"},
	{"Turns", "200", `run_suite "tasks: [{id: a, turns: [$(repeat_text 201 hi,)]}]"`, 2, "more than 200 turns"},
	{"A model's `concurrency`", "1,024", `run_suite "models: {m: {url: '$SERVER', model: m, concurrency: 1025}}" 'checks: [{name: kind, judge: Is it kind}]'`, 2, "1024"},
}

package e2e

// outputLimitCases exceed the limits on reports and calculators.
var outputLimitCases = []limitCase{
	{"Trials named for one finding", "20", `print_rows 30 'failed"},"claim":"done","x":{"y":"' | evigate gate - --min task_success=0.5 --format json | tr -d ' \n' | grep -oE '"count":30,"first":\[(\{[^}]*\},?){20}\]'`, 0, `"count":30`},
	{"Slices in text", "50", `print_rows 60 'verified"},"tags":{"n":"&' | evigate report - --by n`, 0, "10 more"},
	{"Markdown", "60,000 bytes", `print_rows 2000 'failed"},"variant":"&","x":{"y":"' | evigate report - --format markdown >a.md; [ "$(wc -c <a.md)" -le 60100 ] && tail -n 3 a.md`, 0, "leaves out"},

	{"Labels on a scale", "101", `printf 'task,judge,human\na,1,1\n' >a.csv; evigate calibrate a.csv --scale 0..999999999999`, 2, "2 to 101"},
	{"Counts in `calc`", "10^9", `evigate calc zero 1000000001`, 2, "1,000,000,000"},
	{"Trials of a task in a plan", "1,000", `evigate calc tasks --threshold 0.8 --rate 0.9 --trials 1001`, 2, ""},
	{"k and steps in `calc`", "1,000,000", `evigate calc pass --rate 0.9 --k 1000001`, 2, ""},
}

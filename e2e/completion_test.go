package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

// expectedCompletions maps a partial command line to a word that completion must suggest.
var expectedCompletions = map[string]string{
	"reg":                      "regrade",
	"run --stop":               "--stop-early",
	"report --format ju":       "junit",
	"report --interval wi":     "wilson",
	"gate --min pass_h":        "pass_hat_k=",
	"run --max cost_per_s":     "cost_per_success=",
	"metrics false_":           "false_success",
	"metrics li":               "lint",
	"metrics --interval bo":    "bootstrap",
	"help calc ze":             "zero",
	"schema su":                "suite",
	"calc ze":                  "zero",
	"completion power":         "powershell",
	"compare --family stabili": "stability",
}

func TestCompletionSuggestsCommandsFlagsAndValues(t *testing.T) {
	t.Parallel()
	for line, expected := range expectedCompletions {
		out := printed(t, 0, append([]string{"__completeNoDesc"}, strings.Fields(line)...)...)
		if !strings.Contains("\n"+out, "\n"+expected+"\n") {
			t.Errorf("%s: %s is not among\n%s", line, expected, out)
		}
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if !strings.Contains(printed(t, 0, "completion", shell), "__complete") {
			t.Errorf("the script for %s does not call evigate __complete", shell)
		}
	}
}

func TestCompletionInBash(t *testing.T) {
	t.Parallel()
	const library = "/usr/share/bash-completion/bash_completion"
	if _, err := os.Stat(library); err != nil {
		testenv.ReportMissing(t, "bash-completion is not installed")
	}
	// Like readline, this sets the COMP_ variables and calls the registered function.
	const simulateTab = `source "$1"; source <(evigate completion bash)
		COMP_LINE="evigate $2"; COMP_POINT=${#COMP_LINE}; COMP_WORDS=($COMP_LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		[[ $(complete -p evigate) =~ -F\ ([^ ]+) ]] && "${BASH_REMATCH[1]}"
		echo "${COMPREPLY[@]}"`
	for line, expected := range expectedCompletions {
		out, err := exec.Command(testenv.RequireProgram(t, "bash"), "-c", simulateTab, "bash", library, line).Output()
		if actual := strings.TrimSpace(string(out)); err != nil || actual != expected {
			t.Errorf("%s: actual %q (%v), expected %s", line, actual, err, expected)
		}
	}
}

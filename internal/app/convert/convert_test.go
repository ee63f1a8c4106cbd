package convert

import (
	"strings"
	"testing"
)

func convertText(t *testing.T, input string, options Options) (output string, err error) {
	var b strings.Builder
	options.Input.Stdin, options.Warn = strings.NewReader(input), func(...string) {}
	err = Write(t.Context(), &b, []string{"-"}, options)
	return b.String(), err
}

func TestInvalidInputWritesNothing(t *testing.T) {
	if output, err := convertText(t, `{"task":"a"}`+"\n"+`{"task":"b","trial":"x"}`+"\n", Options{}); err == nil || output != "" {
		t.Errorf("got output %q, error %v", output, err)
	}
}

func TestVariantsRestrictOutput(t *testing.T) {
	output, err := convertText(t, "task,variant,passed\na,old,yes\na,new,no\n", Options{Variants: []string{"new"}})
	if err != nil || strings.Count(output, "\n") != 1 || !strings.Contains(output, `"variant":"new"`) {
		t.Errorf("got output %q, error %v", output, err)
	}
}

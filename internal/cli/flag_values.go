package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/problem"
)

// formatValue is the --format value of a command whose output is not a gate result.
type formatValue struct {
	name    string
	allowed []string
}

// addFormatFlag adds --format; the first of the formats is the default.
func addFormatFlag(cmd *cobra.Command, formats ...string) *formatValue {
	f := &formatValue{formats[0], formats}
	cmd.Flags().Var(f, "format", "`FORMAT` of standard output: "+strings.Join(formats, ", "))
	registerCompletions(cmd, "format", formats...)
	setFlagSection(cmd, sectionOutput, "format")
	return f
}

func (f *formatValue) String() string { return f.name }

func (*formatValue) Type() string { return "FORMAT" }

func (f *formatValue) Set(name string) error {
	f.name = strings.ToLower(name)
	if !slices.Contains(f.allowed, f.name) {
		return errors.New("use one of " + strings.Join(f.allowed, ", "))
	}
	return nil
}

// numberValue is a flag value that stays nil unless the flag is set. It is an amount in USD or, if
// fraction is true, a fraction that may be written as a percentage.
type numberValue struct {
	value    **float64
	fraction bool
}

func (numberValue) String() string { return "" }

func (n numberValue) Type() string {
	if n.fraction {
		return "FRACTION"
	}
	return "USD"
}

func (n numberValue) Set(text string) error {
	x, err := parseAmount(text)
	percent := strings.HasSuffix(text, "%")
	switch {
	case err != nil || !(x >= 0) || math.IsInf(x, 1) || percent && !n.fraction || strings.HasPrefix(text, "$") && n.fraction:
		return errors.New("write a number of 0 or more, with a decimal point and no separators")
	case n.fraction && x > 1 && x <= 100 && !percent:
		return fmt.Errorf("write a fraction or a percentage: %v or %v%%", x/100, x)
	case n.fraction && x > 1:
		return errors.New("write at most 1, or 100%")
	}
	*n.value = &x
	return nil
}

// parseAmount parses a number in a format that reports use: 0.8, 80% or $0.60.
func parseAmount(text string) (float64, error) {
	text = strings.TrimSpace(text)
	if digits, percent := strings.CutSuffix(text, "%"); percent {
		return strconv.ParseFloat(digits+"e-2", 64)
	}
	return strconv.ParseFloat(strings.TrimPrefix(text, "$"), 64)
}

// parseThresholds parses the ID=X values of --min and --max.
func parseThresholds(mins, maxs []string) (map[string]gate.Threshold, error) {
	gates := map[string]gate.Threshold{}
	for i, setting := range slices.Concat(mins, maxs) {
		separatorIndex := strings.LastIndexByte(setting, '=')
		key := strings.TrimSpace(setting[:max(separatorIndex, 0)])
		t := gates[key]
		flag, limit := "--max", &t.Max
		if i < len(mins) {
			flag, limit = "--min", &t.Min
		}
		x, err := parseAmount(setting[separatorIndex+1:])
		if key == "" || err != nil {
			return nil, problem.New(fmt.Sprintf("invalid %s value %q: expected ID=X", flag, setting), "write a metric's id and a number with a decimal point, as in task_success=0.80")
		}
		if *limit != nil {
			return nil, problem.New(fmt.Sprintf("%s is specified twice for %s", flag, key), "remove one")
		}
		*limit = &x
		gates[key] = t
	}
	return gates, nil
}

// fieldMap is the value of --map: FIELD=NAME, repeated or comma-separated.
type fieldMap map[string]string

func (fieldMap) String() string { return "" }

func (fieldMap) Type() string { return "FIELD=NAME" }

func (m fieldMap) Set(value string) error {
	field := ""
	for part := range strings.SplitSeq(value, ",") {
		key, name, isPair := strings.Cut(part, "=")
		if !isPair && field != "" { // the comma was part of a column's name
			m[field] += "," + part
			continue
		}
		field, name = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(name)
		if field == "" || name == "" {
			return fmt.Errorf("expected FIELD=NAME, such as task=case_id, got %q", part)
		}
		if previous, ok := m[field]; ok && previous != name {
			return fmt.Errorf("%s is mapped to both %q and %q", field, previous, name)
		}
		m[field] = name
	}
	return nil
}

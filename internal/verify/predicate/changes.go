package predicate

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source"
	"github.com/evigate/evigate/internal/verify/source/database"
)

var changeKinds = [3]string{"added", "removed", "changed"}

type difference struct {
	noun   string
	before []any
	items  [3][]any // by changeKinds
}

func computeDifference(before, after *source.Reading) difference {
	if after.Files == nil {
		oldItems, newItems := dropEqualRows(before.Rows, after.Rows)
		return difference{"row", before.Rows, [3][]any{rule.SubtractMultiset(newItems, oldItems), rule.SubtractMultiset(oldItems, newItems), {}}}
	}
	oldItems, newItems := before.ListPaths(), after.ListPaths()
	changed := slices.DeleteFunc(slices.Clone(newItems), func(name any) bool {
		fileDigest, existed := before.Files[name.(string)]
		return !existed || fileDigest == after.Files[name.(string)]
	})
	return difference{"file", oldItems, [3][]any{rule.SubtractMultiset(newItems, oldItems), rule.SubtractMultiset(oldItems, newItems), changed}}
}

// dropEqualRows removes the rows that are equal at the same index from the start or from the end. Most of a table is
// unchanged and has the same order, and comparing is far cheaper than hashing.
func dropEqualRows(a, b []any) (restA, restB []any) {
	areEqual := func(x, y any) bool {
		rowX, _ := x.(map[string]any)
		rowY, _ := y.(map[string]any)
		return maps.EqualFunc(rowX, rowY, reflect.DeepEqual)
	}
	for len(a) > 0 && len(b) > 0 && areEqual(a[len(a)-1], b[len(b)-1]) {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	for ; len(a) > 0 && len(b) > 0; a, b = a[1:], b[1:] {
		if !areEqual(a[0], b[0]) {
			restA, restB = append(restA, a[0]), append(restB, b[0])
		}
	}
	return append(restA, a...), append(restB, b...)
}

// removeVerifierFiles drops the paths that were copied from directories, which the agent did not write.
func (d *difference) removeVerifierFiles(directories []string) {
	if d.noun != "file" {
		return
	}
	for i := range d.items {
		d.items[i] = slices.DeleteFunc(d.items[i], func(name any) bool {
			return slices.ContainsFunc(directories, func(directory string) bool {
				info, err := os.Lstat(filepath.Join(directory, name.(string)))
				return err == nil && !info.IsDir()
			})
		})
	}
}

func (d difference) addVariables(variables map[string]any) {
	variables["before"] = d.before
	for i, kind := range changeKinds {
		variables[kind] = d.items[i]
	}
}

func (d difference) String() string {
	text := ""
	for i, kind := range changeKinds {
		if len(d.items[i]) > 0 {
			text = source.JoinReasons(text, kind+" "+source.FormatItems(d.items[i], d.noun))
		}
	}
	if text == "" {
		return "no " + d.noun + " changed"
	}
	return text
}

// changes contains every permitted change, indexed like changeKinds, as JSON values whose strings are templates.
type changes struct{ expected [3]any }

func compileChanges(spec *suite.Changes, files bool) (*changes, error) {
	if spec.Changed != nil && !files {
		return nil, problem.PrependPath(problem.New("only files are changed in place", "list an updated row under both removed and added"), "changed")
	}
	c := &changes{}
	for i, raw := range [3]json.RawMessage{spec.Added, spec.Removed, spec.Changed} {
		if raw == nil {
			raw = json.RawMessage("[]")
		}
		value, err := rule.ParseJSON(raw)
		if err == nil {
			c.expected[i], err = rule.MapLeaves(value, "", compileLeaf)
		}
		if err != nil {
			return nil, problem.PrependPath(err, changeKinds[i])
		}
	}
	return c, nil
}

func (c *changes) evaluate(eval source.EvalContext, d difference) Result {
	violations := ""
	var mismatch error
	for i, kind := range changeKinds {
		actual := d.items[i]
		expected, err := evaluateList(c.expected[i], eval.Input, d.noun == "file")
		if err != nil {
			return NewUnavailable(err)
		}
		if d.noun == "row" {
			actual, err = projectColumns(actual, expected)
			if err != nil {
				return NewUnavailable(fmt.Errorf("changes.%s: %w", kind, err))
			}
			if texts, err := evaluateList(c.expected[i], eval.Input, true); err == nil {
				useCellTextInTextColumns(expected, texts, actual)
			}
		}
		extra, missing := rule.SubtractMultiset(actual, expected), rule.SubtractMultiset(expected, actual)
		if err := rule.FindTypeMismatch(extra, missing); err != nil {
			mismatch = fmt.Errorf("%s %s; expected %s; changes.%s: %w", kind, source.FormatItems(extra, d.noun), source.FormatItems(missing, d.noun), kind, err)
			continue
		}
		if len(extra) > 0 {
			violations = source.JoinReasons(violations, kind+" but not expected, "+source.FormatItems(extra, d.noun))
		}
		if len(missing) > 0 {
			violations = source.JoinReasons(violations, "expected but not "+kind+", "+source.FormatItems(missing, d.noun))
		}
	}
	switch {
	case violations != "":
		return newFailed("%s", violations)
	case mismatch != nil:
		return NewUnavailable(mismatch)
	}
	return Result{State: evidence.Verified}
}

// evaluateList evaluates the templates in value. A result that is not a list becomes a list of one item.
func evaluateList(value any, in rule.Input, cellsAsText bool) ([]any, error) {
	in.CellsAsText = cellsAsText
	evaluated, err := rule.EvaluateTemplates(value, in)
	if list, isList := evaluated.([]any); isList {
		return list, err
	}
	return []any{evaluated}, err
}

// useCellTextInTextColumns replaces a table cell in an expected row with its source text, which
// texts has at the same position, where the actual rows have only text and null in that column.
func useCellTextInTextColumns(expected, texts, actual []any) {
	isTextColumn := map[[2]string]bool{} // by table and column; the table is empty for a row that names none
	for _, item := range actual {
		row := item.(map[string]any)
		table, _ := row[database.TableColumn].(string)
		for column, value := range row {
			if key := [2]string{table, column}; value != nil {
				_, isText := value.(string)
				wasText, reading := isTextColumn[key]
				isTextColumn[key] = isText && (wasText || !reading)
			}
		}
	}
	for index, item := range expected[:min(len(expected), len(texts))] {
		row := item.(map[string]any)
		table, _ := row[database.TableColumn].(string)
		textRow, _ := texts[index].(map[string]any)
		for column := range row {
			if text, isText := textRow[column].(string); isText && isTextColumn[[2]string{table, column}] {
				row[column] = text
			}
		}
	}
}

// projectColumns reduces each actual row to the columns that the expected rows of its table name. Those rows must all
// name the same columns, so the two lists can then be compared as multisets.
func projectColumns(actual, expected []any) ([]any, error) {
	columns := map[string][]string{} // by table; the key is empty for an expected row that names no table
	for _, item := range expected {
		row, ok := item.(map[string]any)
		if !ok {
			return nil, fmt.Errorf("%s is not a row of columns and values", problem.TruncateText(rule.FormatJSON(item), 60))
		}
		table, _ := row[database.TableColumn].(string)
		names := slices.Sorted(maps.Keys(row))
		if known, ok := columns[table]; ok && !slices.Equal(known, names) {
			return nil, errors.New("the rows of one table must all name the same columns")
		}
		columns[table] = names
	}
	projected := slices.Clone(actual)
	for i, item := range actual {
		row := item.(map[string]any)
		table, _ := row[database.TableColumn].(string)
		names, ok := columns[table]
		if !ok {
			names, ok = columns[""]
		}
		part := map[string]any{}
		for _, name := range names {
			part[name], ok = row[name]
			if !ok {
				break
			}
		}
		if ok {
			projected[i] = part
		}
	}
	return projected, nil
}

func compileLeaf(_, text string) (any, error) {
	if strings.HasPrefix(text, "task.input") || strings.HasPrefix(text, "task.expected") {
		return nil, problem.New(fmt.Sprintf("%q is literal text, not an expression", text), `write "{{ `+text+` }}"`)
	}
	return rule.CompileTemplate(text)
}

// restoreMasked returns before with each masked value replaced by the value in current that has the same mask. A
// stored baseline is masked, so an unchanged row would otherwise differ in its password column.
func restoreMasked(before, current *source.Reading) *source.Reading {
	masked := slices.ContainsFunc(before.Rows, containsMask)
	for _, fileDigest := range before.Files {
		masked = masked || secret.ContainsMask(fileDigest)
	}
	if !masked {
		return before
	}
	snapshotJSON, _ := json.Marshal(before) // every value has a JSON encoding
	currentJSON, _ := json.Marshal(current)
	var restored source.Reading
	if json.Unmarshal(secret.RestoreSnapshot(snapshotJSON, currentJSON), &restored) != nil {
		return before
	}
	return &restored
}

func containsMask(value any) bool {
	switch v := value.(type) {
	case string:
		return secret.ContainsMask(v)
	case []any:
		return slices.ContainsFunc(v, containsMask)
	case map[string]any:
		for _, member := range v {
			if containsMask(member) {
				return true
			}
		}
	}
	return false
}

package config

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/evigate/evigate/internal/problem"
)

type InlineSettings struct {
	K int `yaml:"k"`
}

type testSettings struct {
	InlineSettings `yaml:",inline"`
	Name           string                    `yaml:"name"`
	Time           Duration                  `yaml:"time"`
	Min            *float64                  `yaml:"min"`
	Items          []InlineSettings          `yaml:"items"`
	Named          map[string]InlineSettings `yaml:"named"`
	Raw            json.RawMessage           `yaml:"raw"`
	Any            any                       `yaml:"any"`
	Lists          map[string][]string       `yaml:"lists"`
}

func readSettings(text string) (testSettings, *File, error) {
	var s testSettings
	f, err := Read(strings.NewReader(text), "s.yaml", &s)
	return s, f, err
}

func TestScalarsPreserveSourceText(t *testing.T) {
	got, _, err := readSettings("\ufeff---\r\nx-base: &base {k: 3}\r\nk: 010\r\nname: 007\r\ntime: 2d\r\nnamed: {a: {<<: *base}}\r\n" +
		"raw: {zip: 00501, day: 2026-01-02, n: 12345678901234567890, on: no}\r\nany: [1, .5, true, ~]\r\n---\r\n")
	if err != nil {
		t.Fatal(err)
	}
	expected := testSettings{
		InlineSettings: InlineSettings{K: 10}, Name: "007", Time: Duration(48 * time.Hour), Named: map[string]InlineSettings{"a": {K: 3}},
		Raw: json.RawMessage(`{"day":"2026-01-02","n":12345678901234567890,"on":"no","zip":"00501"}`),
		Any: []any{int64(1), 0.5, true, nil},
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Error(diff)
	}
}

func TestErrorsHavePositions(t *testing.T) {
	bomb := "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := '1'; i <= '9'; i++ {
		bomb += "x-" + string(i) + ": &a" + string(i) + " [" + strings.Repeat("*a"+string(i-1)+", ", 9) + "]\n"
	}
	for text, expected := range map[string]string{
		"k: 1\nnaem: x":                  `s.yaml:2:1: unknown key "naem"; did you mean "name"?`,
		"items:\n  - k: 1.5":             `s.yaml:2:8: items[0].k: found "1.5"; write a whole number`,
		"k: 1\nk: 2":                     `s.yaml:2:1: key "k" is also on line 1`,
		"min:\n":                         `min: the value is missing`,
		"min: 80%":                       `s.yaml:1:6: min: found "80%"`,
		"min: .nan":                      `write a plain number`,
		"time: 30":                       `s.yaml:1:7: time: "30" is not a length of time`,
		"name: !ok && fine":              `YAML`,
		"name: !calls.exists x":          `starts with ! as a tag`,
		"k: 1\n\tname: x":                `s.yaml:2:`,
		"k: 1\n---\nk: 2":                `s.yaml:3:1: a second YAML document`,
		"any: &a [*a]":                   `contains itself`,
		"lists: {a: b}":                  `lists.a: found "b"; write a list`,
		"raw: {note: !urgent call}":      `s.yaml:1:13: YAML reads a value that starts with ! as a tag`,
		"raw: {amount: 24,5}":            `s.yaml:1:18: YAML reads "5" as a key with no value`,
		"raw: {note: late, again}":       `"again" as a key with no value`,
		"raw: {order:A-1}":               `"order:A-1" as a key with no value`,
		"raw:\n  a:\n  \u00a0\u00a0b: 1": `s.yaml:3:3: the line is indented with something other than spaces`,
		"k:\u00a01\nname: x":             `no-break spaces`,
		"items:\n\t- k: 1":               `not tabs`,
		"```yaml\nk: 1\n```":             `code fence`,
		"name: caf\xe9 au lait":          `save the file as UTF-8`,
		bomb:                             `alias`,
		strings.Repeat("[", 1000):        `s.yaml:`,
	} {
		if _, _, err := readSettings(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: got %v, expected %s", text, err, expected)
		}
	}
}

func TestLocateUsesLongestExistingPath(t *testing.T) {
	_, f, err := readSettings("name: x\nitems:\n  - k: 1\n  - {}\n")
	if err != nil {
		t.Fatal(err)
	}
	for index, expected := range []string{"s.yaml:3:5: items[0].k: bad; fix", "s.yaml:4:5: items[1].k: bad; fix"} {
		if got := f.LocateError(problem.PrependPath(problem.New("bad", "fix"), "items", index, "k")).Error(); got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
}

// FuzzRead checks that decoded settings round-trip through JSON, which is a subset of YAML.
func FuzzRead(f *testing.F) {
	f.Add("k: 1\nitems: [{k: 2}]\nraw: {a: [1, 2.5]}\ntime: 1h30m\nmin: .5\nany: [1e3, 0x1F]")
	f.Add("x-a: &a {k: 1}\nnamed: {b: {<<: [*a]}}\nlists:\n  a:\n  - |\n    b\n")
	f.Fuzz(func(t *testing.T, text string) {
		s, file, err := readSettings(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "s.yaml") {
				t.Errorf("no place in %v", err)
			}
			return
		}
		if _, err := json.Marshal(s); err != nil {
			t.Error(err)
		}
		encoded := string(file.GetJSON())
		if encoded == "" || len(encoded) > 1000 || strings.ContainsFunc(encoded, func(c rune) bool { return c > '~' }) {
			return // YAML is stricter about long keys and unprintable characters
		}
		if again, _, err := readSettings(encoded); err != nil || !bytes.Equal(again.Raw, s.Raw) || again.K != s.K || again.Time != s.Time || !cmp.Equal(again.Min, s.Min) {
			t.Errorf("%s gives %+v, %v; expected %+v", encoded, again, err, s)
		}
	})
}

func FuzzDuration(f *testing.F) {
	f.Add("1h30m")
	f.Add("1.5 D")
	f.Fuzz(func(t *testing.T, text string) {
		var d, again Duration
		if d.UnmarshalText([]byte(text)) == nil && (d < 0 || again.UnmarshalText([]byte(d.String())) != nil || again != d) {
			t.Errorf("%v reads back as %v", d, again)
		}
	})
}

func TestExpand(t *testing.T) {
	t.Setenv("SHOP", "${x}")
	if got, err := ExpandVariables("a ${SHOP} ${NO_SUCH:-b} $${SHOP} $1"); err != nil || got != "a ${x} b ${SHOP} $1" {
		t.Error(got, err)
	}
	if _, err := ExpandVariables("${NO_SUCH}"); err == nil || !strings.Contains(err.Error(), "NO_SUCH is not set") {
		t.Error(err)
	}
}

func TestResolve(t *testing.T) {
	dir := t.TempDir()
	got, err := Command{"bin/agent", "./notes", "./...", "a/./b"}.Resolve(dir)
	if diff := cmp.Diff(Command{"bin/agent", filepath.Join(dir, "notes"), "./...", "a/./b"}, got); err != nil || diff != "" {
		t.Error(diff, err)
	}
	for _, c := range []Command{{}, {"no-such-program"}, {"./agent"}, {"evigate", "./agent.py"}} {
		if _, err := c.Resolve(dir); err == nil {
			t.Errorf("%q was accepted", c)
		}
	}
}

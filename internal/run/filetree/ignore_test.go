package filetree

import "testing"

const ignoreSample = "\ufeff# comment\r\n*.log\n/data/\n docs/**/big \n!keep.log\n./here\n"

func TestIgnoreRulesMatchAsInGit(t *testing.T) {
	rules, err := parseIgnoreRules(ignoreSample)
	if err != nil {
		t.Fatal(err)
	}
	for name, expected := range map[string]string{
		"a.log": "ignored", "x/y/a.log": "ignored", "x/keep.log": "included", "data": "ignored", "data/a": "ignored", "x/data": "",
		"docs/big": "ignored", "docs/a/b/big/c": "ignored", "big": "", "here": "ignored", "x/here": "", "# comment": "",
	} {
		if rules.IsIgnored(name) != (expected == "ignored") || rules.IsExplicitlyIncluded(name) != (expected == "included") {
			t.Errorf("%s: got rule %+v, expected %q", name, rules.findRule(name), expected)
		}
	}
	if _, err := parseIgnoreRules("fine\n[open"); err == nil {
		t.Error("an invalid pattern was accepted")
	}
}

func FuzzIgnoreRules(f *testing.F) {
	f.Add(ignoreSample)
	f.Add("!\n/\n{a,b}\n\\")
	f.Fuzz(func(t *testing.T, text string) {
		if rules, err := parseIgnoreRules(text + "\n!last"); err == nil && !rules.IsExplicitlyIncluded("a/last") {
			t.Errorf("the last line does not take precedence after %q", text)
		}
	})
}

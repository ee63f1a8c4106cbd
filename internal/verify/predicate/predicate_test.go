package predicate

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/verify/source"
)

func TestMaskedBaselineDiffersOnlyInChangedRows(t *testing.T) {
	newRow := func(id int64, password string) any { return map[string]any{"id": id, "password": password} }
	data, _ := json.Marshal(&source.Reading{Rows: source.Rows{newRow(1, "fake-one"), newRow(2, "fake-two")}})
	stored := secret.New().MaskSnapshot(data)
	var before source.Reading
	if err := json.Unmarshal(stored, &before); err != nil || strings.Contains(string(stored), "fake") {
		t.Fatalf("stored %s: %v", stored, err)
	}
	current := &source.Reading{Rows: source.Rows{newRow(1, "fake-one"), newRow(2, "fake-new")}}
	added := rule.FormatJSON(rule.SubtractMultiset(current.Rows, restoreMasked(&before, current).Rows))
	if expected := `[{"id":2,"password":"fake-new"}]`; added != expected {
		t.Errorf("added %s, expected %s", added, expected)
	}
}

// FuzzContainsWords asserts that words between spaces are found, and that absent words are not.
func FuzzContainsWords(f *testing.F) {
	f.Add("It is 1,250.00 É", "250")
	f.Add("unpaid", "Paid in full")
	f.Fuzz(func(t *testing.T, reply, expected string) {
		expected = strings.TrimSpace(expected)
		if expected == "" || !utf8.ValidString(expected) {
			return
		}
		if _, isText := rule.ParseNumber(expected).(string); !isText {
			return
		}
		if found, err := containsWords(reply+" "+expected+" "+reply, expected); !found || err != nil {
			t.Errorf("%q is not found beside %q: %v", expected, reply, err)
		}
		if found, _ := containsWords(reply, expected); found && !strings.Contains(strings.ToLower(reply), strings.Fields(strings.ToLower(expected))[0]) {
			t.Errorf("%q is found in %q", expected, reply)
		}
	})
}

func TestDifferenceAgreesWithCounting(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		var readings [2]source.Reading
		balance := map[int64]int{}
		for side := range readings {
			readings[side].Rows = source.Rows{}
			for range r.IntN(7) {
				n := r.Int64N(3)
				readings[side].Rows = append(readings[side].Rows, map[string]any{"n": n})
				balance[n] += 2*side - 1
			}
		}
		var expected [2]int
		for _, n := range balance {
			expected[0], expected[1] = expected[0]+max(n, 0), expected[1]+max(-n, 0)
		}
		if d := computeDifference(&readings[0], &readings[1]); len(d.items[0]) != expected[0] || len(d.items[1]) != expected[1] {
			t.Fatalf("%v to %v gave %v", readings[0].Rows, readings[1].Rows, d)
		}
	}
}

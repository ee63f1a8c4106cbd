package calibrate

import (
	"encoding/json"
	"strings"
	"testing"
)

// FuzzMeasureTable checks that each rated item is counted once in the confusion matrix, and listed if it is off the
// diagonal.
func FuzzMeasureTable(f *testing.F) {
	f.Add("task,judge,human\na,pass,fail\nb,1,yes\nc,,no\n", "")
	f.Add("id;judge;human_1;human_2\na;1;2;3\nb;3,0;;3\n", "1..3")
	f.Add("task,judge,human\na,poor,GOOD\n", "poor, fair,good")
	f.Fuzz(func(t *testing.T, text, scale string) {
		result, err := MeasureTable(strings.NewReader(text), "t.csv", TableOptions{Scale: scale})
		if err != nil {
			return
		}
		j, rated, differing := result.Judges[0], 0, 0
		for human, row := range j.Confusion.Counts {
			for judge, n := range row {
				rated += n
				if judge != human {
					differing += n
				}
			}
		}
		if rated != j.Metrics["judge_agreement"].Covered || differing != len(j.Disagreements) {
			t.Errorf("%d rated and %d differing in %+v", rated, differing, j)
		}
		if _, err := json.Marshal(result); err != nil {
			t.Error(err)
		}
	})
}

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

func (l *judgeFixture) decodeFile(path string, v any) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, v)
	}
	if err != nil {
		l.Fatal(err)
	}
}

// The labels are those of DevAI (Zhuge et al., "Agent-as-a-Judge") and LLMBar (Zeng et al.).
func TestJudgePublishedAgreement(t *testing.T) {
	l, labels := newJudgeFixture(t, nil), testenv.RequireSharedPath(t, "corpus", "judge-labels")
	rows := "set,task,judge,human\n"
	for _, agent := range []string{"OpenHands", "GPT-Pilot"} {
		files, _ := filepath.Glob(filepath.Join(labels, "devai", agent, "human_as_a_judge", "*.json"))
		for _, file := range files {
			var human, judge struct{ Requirements []struct{ Satisfied bool } }
			l.decodeFile(file, &human)
			l.decodeFile(filepath.Join(labels, "devai", agent, "agent_as_a_judge", "gray_box", filepath.Base(file)), &judge)
			for i, r := range human.Requirements {
				rows += fmt.Sprintf("%s,%s,%t,%t\n", agent, filepath.Base(file), judge.Requirements[i].Satisfied, r.Satisfied)
			}
		}
	}
	var pairs []struct {
		Label   int
		Results []map[string]any
	}
	l.decodeFile(filepath.Join(labels, "llmbar", "GPT-4", "result.json"), &pairs)
	for i, p := range pairs {
		winner := p.Results[len(p.Results)-1]["swap = False"].(map[string]any)["winner"]
		rows += fmt.Sprintf("LLMBar,%d,%t,%t\n", i, winner == "1", p.Label == 1)
	}
	l.writeFile("all.csv", rows)
	l.writeFile("result.json", l.runEvigate(0, "calibrate all.csv --by set --format json"))
	var result struct {
		Variants []struct {
			Name    string
			Metrics map[string]struct{ Value float64 }
		}
	}
	l.decodeFile(filepath.Join(l.dir, "result.json"), &result)
	expected := map[string][2]float64{"OpenHands": {0.901639344, 0.799543587}, "GPT-Pilot": {0.866120219, 0.730145355}, "LLMBar": {0.95, 0.897708674}}
	for _, v := range result.Variants {
		agreement, kappa := v.Metrics["judge_agreement"].Value, v.Metrics["judge_kappa"].Value
		if math.Abs(agreement-expected[v.Name][0])+math.Abs(kappa-expected[v.Name][1]) > 1e-8 {
			t.Errorf("%s: agreement %v and kappa %v, expected %v", v.Name, agreement, kappa, expected[v.Name])
		}
		delete(expected, v.Name)
	}
	if len(expected) > 0 {
		t.Errorf("no result for %v", expected)
	}
}

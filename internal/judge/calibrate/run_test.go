package calibrate

import (
	"fmt"
	"testing"
)

func TestWeakQuestionIsNotHiddenByOthers(t *testing.T) {
	for expected, rateLastQuestion := range map[string]func(task int) (judge, human int){
		"q5": func(task int) (int, int) { return 1, task % 2 },     // the judge always passes
		"":   func(task int) (int, int) { return min(task, 1), 1 }, // every item is good, and the judge is wrong once
	} {
		var ratings []rating
		for task := range 40 {
			for question := range 6 {
				judge, human := task%2, task%2
				if question == 5 {
					judge, human = rateLastQuestion(task)
				}
				r := rating{judge: judge, humans: []int{human}}
				r.Task, r.Question = fmt.Sprint(task), fmt.Sprint("q", question)
				ratings = append(ratings, r)
			}
		}
		if question, _ := findWeakQuestion(measureJudge("style", passOrFail, ratings), ratings); question != expected {
			t.Errorf("weak question %q, expected %q", question, expected)
		}
	}
}

package app

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production"
	"github.com/evigate/evigate/internal/suite"
)

// PromoteRequest identifies a production run and the suite to add it to.
type PromoteRequest struct {
	// RunURL is the address of the run's page, and Token is the server's read token, if it has one.
	RunURL, Token, SuitePath string
	// TaskID and ExpectedJSON, if set, override the values of the run's task.
	TaskID, ExpectedJSON string
}

// PromoteRun adds a production run to a suite as a task, and returns a message that describes the result.
func PromoteRun(ctx context.Context, r PromoteRequest) (string, error) {
	if r.ExpectedJSON != "" && !json.Valid([]byte(r.ExpectedJSON)) {
		return "", problem.New("--expected is not JSON", `write it as in --expected '{"amount": 40}'`)
	}
	target, err := suite.Load(r.SuitePath)
	if err != nil {
		return "", err
	}
	task, err := fetchTask(ctx, r.RunURL, r.Token)
	if err != nil {
		return "", err
	}
	task.ID = cmp.Or(r.TaskID, task.ID)
	if r.ExpectedJSON != "" {
		task.Expected = json.RawMessage(r.ExpectedJSON)
	}
	return production.AddTask(target, task)
}

func fetchTask(ctx context.Context, runURL, token string) (task suite.Task, err error) {
	u, err := url.Parse(runURL)
	if err != nil || u.Host == "" || !strings.Contains(u.Path, "/runs/") {
		return task, problem.New("the URL is not the address of a run", "copy it from the run's page or from an alert; it ends in /runs/ID")
	}
	base, id, _ := strings.Cut(u.Path, "/runs/")
	id, _, _ = strings.Cut(id, "/")
	u.Path, u.RawQuery = strings.TrimSuffix(base, "/v1")+"/v1/runs/"+id+"/task", ""
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return task, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		return task, err
	}
	defer response.Body.Close()
	var body struct {
		ID, Message     string
		Input, Expected json.RawMessage
		Tags            map[string]string
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, suite.MaxTaskBytes)).Decode(&body); err != nil {
		return task, problem.New(fmt.Sprintf("%s returned %s, and no task", u.Host, response.Status), "name a run of evigate serve")
	} else if response.StatusCode != http.StatusOK {
		return task, fmt.Errorf("%s returned %s: %s", u.Host, response.Status, body.Message)
	}
	return suite.Task{ID: body.ID, Input: body.Input, Expected: body.Expected, Tags: body.Tags}, nil
}

// Package taubench imports the result files of tau-bench.
package taubench

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "tau-bench" }

// Detect matches an array of episodes.
func (Format) Detect(s *source.File) bool {
	return s.Signature.IsArrayWith("task_id", "reward") && s.Signature.HasAny("info", "traj")
}

func (Format) Read(session *format.Session, files []*source.File) error {
	return format.ReadEach(session, files, readFile)
}

// episode is one element of a results file. info.user_cost is ignored, since it covers only the simulated user's last
// call.
type episode struct {
	TaskID jsonscan.Text `json:"task_id"`
	Trial  *int          `json:"trial"`
	Reward *float64      `json:"reward"`
	Info   struct {
		Error *jsonscan.Text `json:"error"`
		Task  struct {
			Instruction jsontext.Value `json:"instruction"`
			Actions     []struct {
				Name   string         `json:"name"`
				Kwargs jsontext.Value `json:"kwargs"`
			} `json:"actions"`
		} `json:"task"`
		RewardInfo jsontext.Value `json:"reward_info"`
	} `json:"info"`
	Traj []struct {
		Role      string        `json:"role"`
		Content   jsonscan.Text `json:"content"`
		ToolCalls []struct {
			Function struct {
				Name      string         `json:"name"`
				Arguments jsontext.Value `json:"arguments"`
			} `json:"function"`
		} `json:"tool_calls"`
	} `json:"traj"`
}

func readFile(session *format.Session, s *source.File) error {
	run, err := s.ComputeDigest()
	if err != nil || session.IsDuplicateRun(s, s.GetBaseName()+run) {
		return err
	}
	domain, err := detectDomain(s)
	if err != nil {
		return err
	}
	var t format.VerdictCounts
	err = s.ScanJSON(func(sc *jsonscan.Scanner) error {
		return format.DecodeParallel(sc.ReadElements, func(e *episode) *evidence.Record { return e.buildRecord(session) },
			func(r *evidence.Record, line int) error {
				r.Run, r.Task = run, format.QualifyName(domain, r.Task)
				t.AddRecord(r)
				return session.EmitRecord(r, s, line)
			})
	})
	if err == nil {
		t.WarnDifferences(session, s, "tau-bench", nil)
	}
	return err
}

// detectDomain infers the domain, which the file does not record, from the agent's policy in the first message.
func detectDomain(s *source.File) (domain string, err error) {
	err = s.ScanJSON(func(sc *jsonscan.Scanner) error {
		return sc.ReadElements(func(p jsonscan.Value) error {
			var e episode
			if err := p.Decode(&e); err != nil || len(e.Traj) == 0 {
				return err
			}
			for _, known := range []string{"airline", "retail"} {
				if strings.Contains(strings.ToLower(string(e.Traj[0].Content)), known+" agent") {
					domain = known
				}
			}
			return jsonscan.ErrStop
		})
	})
	return domain, err
}

func (e *episode) buildRecord(session *format.Session) *evidence.Record {
	r := &evidence.Record{Task: string(e.TaskID), Trial: e.Trial, Input: jsonscan.Compact(e.Info.Task.Instruction)}
	if actions := e.Info.Task.Actions; actions != nil {
		r.ExpectedCalls = make([]evidence.ExpectedCall, len(actions))
		for i, a := range actions {
			r.ExpectedCalls[i] = evidence.ExpectedCall{Name: a.Name, Args: jsonscan.Compact(a.Kwargs)}
		}
	}
	if len(e.Traj) > 0 {
		e.buildConversation(session).CopyToRecord(r)
	}
	if e.Info.Error != nil {
		r.Status, r.Error = evidence.InfraError, format.TruncateReason(string(*e.Info.Error))
		return r
	}
	format.SetScore(r, "tau-bench", e.Reward)
	if e.Info.RewardInfo.Kind() == 'n' && r.Outcome.State == evidence.Failed {
		r.Status, r.Error = evidence.Limit, "the episode reached the step limit"
		r.Outcome.Reason = r.Error
	}
	return r
}

// buildConversation pairs calls with results by position, since IDs repeat within an episode.
func (e *episode) buildConversation(session *format.Session) *format.Conversation {
	c := session.NewConversation()
	for _, m := range e.Traj {
		content := string(m.Content)
		output, fromTool := strings.CutPrefix(content, "API output: ")
		switch {
		case m.Role == "tool" || m.Role == "user" && fromTool:
			c.AddResult("", output, format.ToCallResult(strings.HasPrefix(output, "Error") || strings.HasPrefix(output, "Unknown action")))
		case m.Role == "assistant":
			clear(c.PendingCalls)
			if len(m.ToolCalls) > 0 || !addTextAction(c, content) {
				c.AddMessage(m.Role, content)
			}
			for _, call := range m.ToolCalls {
				c.AddCall("", call.Function.Name, format.NormalizeArguments(call.Function.Arguments))
			}
		default:
			c.AddMessage(m.Role, content)
		}
	}
	return c
}

// addTextAction adds the action that a ReAct or Act agent wrote in content, and reports whether there is one.
func addTextAction(c *format.Conversation, content string) bool {
	i := strings.LastIndex(content, "Action:")
	if i < 0 {
		return false
	}
	thought, written := content[:i], content[i+len("Action:"):]
	var action struct {
		Name      string         `json:"name"`
		Arguments jsontext.Value `json:"arguments"`
	}
	if jsonscan.Unmarshal([]byte(written), &action) != nil || action.Name == "" {
		return false
	}
	c.AppendTranscript("assistant", "", strings.TrimSpace(thought))
	var response struct {
		Content jsonscan.Text `json:"content"`
	}
	if action.Name == "respond" && jsonscan.Unmarshal(action.Arguments, &response) == nil {
		c.AddMessage("assistant", string(response.Content))
	} else {
		c.AddMessage("assistant", "")
		c.AddCall("", action.Name, jsonscan.Compact(action.Arguments))
	}
	return true
}

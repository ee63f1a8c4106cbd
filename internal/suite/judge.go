package suite

import (
	"cmp"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/llm"
)

// Judging is the part of a suite that configures models, the simulated user and calibration.
type Judging struct {
	Models      map[string]llm.Config `yaml:"models" jsonschema:"The only endpoints that evigate itself may call, by the names used elsewhere."`
	User        *User                 `yaml:"user" jsonschema:"The model that plays the user in tasks that have a goal."`
	Calibration string                `yaml:"calibration" jsonschema:"The file that holds the judges' calibrations; calibration.json when absent."`
}

// GetCalibrationPath returns the path of the file with the calibrations of the suite's judges.
func (s *Suite) GetCalibrationPath() string {
	return s.ResolvePath(cmp.Or(s.Calibration, "calibration.json"))
}

// User is the model that simulates the user in tasks that have a goal.
type User struct {
	Model        string `yaml:"model" jsonschema:"A name from models; may be left out where there is only one."`
	Instructions string `yaml:"instructions" jsonschema:"How the simulated user behaves."`
	MaxTurns     int    `yaml:"max_turns" jsonschema:"The most turns of a conversation."`
}

// Conversation is the multi-turn part of a task. The scripted turns come first; with a goal, the simulated user
// continues after them.
type Conversation struct {
	Turns []string `yaml:"turns" json:"turns,omitzero" jsonschema:"The user's scripted messages, in order."`
	Goal  string   `yaml:"goal" json:"goal,omitzero" jsonschema:"What the simulated user wants, once the scripted turns are over."`
}

// IsSpecified reports whether the task is a conversation.
func (c *Conversation) IsSpecified() bool { return len(c.Turns) > 0 || c.Goal != "" }

// Material selects the input of a model or a person. The default is the agent's reply.
type Material struct {
	File       string `yaml:"file" json:"file,omitzero" jsonschema:"A file in the workspace, to read in place of the reply."`
	Transcript bool   `yaml:"transcript" json:"transcript,omitzero" jsonschema:"Read the whole exchange between the user and the agent."`
	Reference  bool   `yaml:"reference" json:"reference,omitzero" jsonschema:"Show the task's expected values beside it."`
}

// Question is a yes-or-no question about a trial's work, to which yes is a pass.
type Question struct {
	Question string `yaml:"question" json:"question" jsonschema:"A yes-or-no question, to which yes is a pass."`
	Material `yaml:",inline"`
}

// UnmarshalYAML also accepts the question as a scalar.
func (q *Question) UnmarshalYAML(n *yaml.Node) error {
	type plain Question
	return decodeQuestion(n, &q.Question, (*plain)(q))
}

// Asking selects the models that answer, and how their answers are combined.
type Asking struct {
	Model        ModelNames `yaml:"model" json:"model,omitzero" jsonschema:"A name from models, or a list of them; may be left out where there is only one."`
	Combine      string     `yaml:"combine" json:"combine,omitzero" jsonschema:"How several models' answers become one: all (the default) or majority."`
	Instructions string     `yaml:"instructions" json:"instructions,omitzero" jsonschema:"Added to what the model is told."`
	Version      string     `yaml:"version" json:"version,omitzero" jsonschema:"The judge's version, to which a calibration is tied."`
}

// ModelNames is one name from [Judging.Models], or a list of them.
type ModelNames []string

// UnmarshalYAML also accepts one name as a scalar.
func (m *ModelNames) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		*m = ModelNames{""}
		return config.DecodeNode(n, &(*m)[0])
	}
	return config.DecodeNode(n, (*[]string)(m))
}

// Judge is a check that a model decides.
type Judge struct {
	Question string `yaml:"question" json:"question" jsonschema:"A yes-or-no question, to which yes is a pass."`
	Material `yaml:",inline"`
	Asking   `yaml:",inline"`
}

// UnmarshalYAML also accepts the question as a scalar.
func (j *Judge) UnmarshalYAML(n *yaml.Node) error {
	type plain Judge
	return decodeQuestion(n, &j.Question, (*plain)(j))
}

// Rubric is a quality score from a model: the weight of the questions answered yes, divided by the total weight.
type Rubric struct {
	Rubric   []Criterion `yaml:"rubric" json:"rubric" jsonschema:"The questions. The score is the weight of those answered yes, over the weight of them all."`
	Material `yaml:",inline"`
	Asking   `yaml:",inline"`
}

// Criterion is one question of a rubric.
type Criterion struct {
	Question string   `yaml:"question" json:"question" jsonschema:"A yes-or-no question, to which yes is a pass."`
	Weight   *float64 `yaml:"weight" json:"weight,omitzero" jsonschema:"1 when absent."`
}

// UnmarshalYAML also accepts the question as a scalar.
func (c *Criterion) UnmarshalYAML(n *yaml.Node) error {
	type plain Criterion
	return decodeQuestion(n, &c.Question, (*plain)(c))
}

func decodeQuestion(n *yaml.Node, question *string, fields any) error {
	if n.Kind == yaml.ScalarNode {
		fields = question
	}
	return config.DecodeNode(n, fields)
}

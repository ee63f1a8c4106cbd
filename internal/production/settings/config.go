// Package settings parses and validates the settings of evigate serve, and loads each agent's suite and offline run.
package settings

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/suite/schema"
)

// Config is a settings file. The zero value monitors every agent that reports.
type Config struct {
	Window   config.Duration  `yaml:"window" jsonschema:"The period over which health is assessed; 24h when absent."`
	Refresh  config.Duration  `yaml:"refresh" jsonschema:"How often health is assessed; 5s when absent."`
	Retain   config.Duration  `yaml:"retain" jsonschema:"The age at which data is deleted. Without it, nothing is."`
	Content  bool             `yaml:"content" jsonschema:"Also store prompts, replies and tool outputs."`
	Webhook  string           `yaml:"webhook" jsonschema:"Where to post an alert, once for each incident. May contain ${VARIABLES}."`
	URL      string           `yaml:"url" jsonschema:"This server's address in the links of an alert. May contain ${VARIABLES}."`
	TraceURL string           `yaml:"trace_url" jsonschema:"A trace's address in another viewer, with {trace} for its id."`
	Agents   map[string]Agent `yaml:"agents" jsonschema:"By name. The entry * applies to every agent that is not listed."`

	file *config.File
}

// GenerateSchema returns the JSON Schema of a settings file, for editors.
func GenerateSchema() ([]byte, error) {
	return schema.Generate[Config]("The settings of evigate serve")
}

// AnyAgent is the key in [Config.Agents] that applies to every agent that is not listed.
const AnyAgent = "*"

// Agent is the settings of one agent.
type Agent struct {
	Suite      string                    `yaml:"suite" jsonschema:"The suite whose checks, rules, prices and gates apply."`
	Offline    string                    `yaml:"offline" jsonschema:"The run that allowed the release, to show drift from."`
	Gates      map[string]gate.Threshold `yaml:"gates" jsonschema:"Added to the suite's gates. They override those with the same key."`
	Expected   map[string]string         `yaml:"expected" jsonschema:"An expression for each member of task.expected, which a production run does not have."`
	Sample     *float64                  `yaml:"sample" jsonschema:"The fraction of runs that are verified; 1 when absent."`
	Acceptable float64                   `yaml:"acceptable" jsonschema:"The verified rate below which the change alert is raised."`

	VerifyAfter config.Duration `yaml:"verify_after" jsonschema:"The delay for the destination to become consistent and the last spans to arrive; 1s when absent."`
	StuckAfter  config.Duration `yaml:"stuck_after" jsonschema:"How long a run that has not ended may be inactive; 15m when absent."`
	SilentAfter config.Duration `yaml:"silent_after" jsonschema:"How long the agent may be silent, and its evidence old; 1h or the shortest schedule when absent."`
	Schedules   []Schedule      `yaml:"schedules" jsonschema:"The runs that are expected regularly."`

	Memory  MemoryTools    `yaml:"memory" jsonschema:"The tools that are the agent's memory."`
	Context map[string]int `yaml:"context" jsonschema:"A model's context size in tokens, by the prefix of its name."`
}

// Schedule describes runs that are expected regularly.
type Schedule struct {
	Every config.Duration `yaml:"every" jsonschema:"The time between two runs."`
	Grace config.Duration `yaml:"grace" jsonschema:"How late one may be; a tenth of every when absent."`
	Tag   string          `yaml:"tag" jsonschema:"NAME=VALUE, the tag of these runs. Without it, any run counts."`
}

// MemoryTools names the tools that read and write an agent's memory.
type MemoryTools struct {
	Reads  []string `yaml:"reads" jsonschema:"The tools that read it."`
	Writes []string `yaml:"writes" jsonschema:"The tools that write it."`
}

// DefaultWindow is the default of [Config.Window].
const DefaultWindow = 24 * time.Hour

// Load reads a settings file. Paths in it are relative to its directory.
func Load(path string) (c *Config, err error) {
	c = &Config{}
	c.file, err = config.Load(path, c)
	if err != nil {
		return nil, err
	}
	for name, a := range c.Agents {
		for _, p := range []*string{&a.Suite, &a.Offline} {
			if *p != "" && !filepath.IsAbs(*p) {
				*p = filepath.Join(filepath.Dir(path), *p)
			}
		}
		c.Agents[name] = a
	}
	for key, p := range map[string]*string{"webhook": &c.Webhook, "url": &c.URL} {
		*p, err = config.ExpandVariables(*p)
		if err != nil {
			return nil, c.locateError(problem.PrependPath(err, key))
		}
	}
	return c, nil
}

func (c *Config) locateError(err error) error {
	if c.file == nil {
		return err
	}
	return c.file.LocateError(err)
}

// GetWindow returns Window or its default.
func (c *Config) GetWindow() time.Duration { return c.Window.GetOrDefault(DefaultWindow) }

// GetRefreshInterval returns Refresh or its default.
func (c *Config) GetRefreshInterval() time.Duration { return c.Refresh.GetOrDefault(5 * time.Second) }

// FormatTraceURL returns the address of a trace in the external viewer, or "" if traceID or TraceURL is empty.
func (c *Config) FormatTraceURL(traceID string) string {
	if traceID == "" {
		return ""
	}
	return strings.ReplaceAll(c.TraceURL, "{trace}", url.QueryEscape(traceID))
}

func (c *Config) validate() error {
	for _, setting := range [][2]string{{"webhook", c.Webhook}, {"url", c.URL}, {"trace_url", c.TraceURL}} {
		u, err := url.Parse(setting[1])
		if setting[1] != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") { // the value may be a secret
			return problem.PrependPath(problem.New("invalid URL", "write one that starts with https:// or http://"), setting[0])
		}
	}
	if c.TraceURL != "" && !strings.Contains(c.TraceURL, "{trace}") {
		return problem.PrependPath(problem.New("the URL has no placeholder for the trace id", "put {trace} in it"), "trace_url")
	}
	longest := c.GetWindow()
	for _, name := range slices.Sorted(maps.Keys(c.Agents)) {
		a := c.Agents[name]
		if err := a.validate(); err != nil {
			return problem.PrependPath(err, "agents", name)
		}
		longest = max(longest, a.GetLookback())
	}
	if c.Retain > 0 && time.Duration(c.Retain) < longest {
		return problem.PrependPath(problem.New(fmt.Sprintf("%s is shorter than the %s over which health is assessed", c.Retain, config.Duration(longest)),
			"increase retain, or shorten the window"), "retain")
	}
	return nil
}

func (a *Agent) validate() error {
	switch {
	case a.Sample != nil && !(*a.Sample > 0 && *a.Sample <= 1):
		return problem.PrependPath(problem.New(fmt.Sprintf("must be above 0 and at most 1, got %v", *a.Sample), "write a fraction, such as 0.1 for one run in ten"), "sample")
	case !(a.Acceptable >= 0 && a.Acceptable < 1):
		return problem.PrependPath(problem.New(fmt.Sprintf("must be at least 0 and below 1, got %v", a.Acceptable), "write a fraction, such as 0.95"), "acceptable")
	case a.Suite == "" && (a.Sample != nil || a.Expected != nil):
		return problem.New("sample and expected apply to live checks, which require a suite", "add suite")
	}
	for i, s := range a.Schedules {
		if name, _, ok := strings.Cut(s.Tag, "="); s.Tag != "" && (!ok || name == "") {
			return problem.PrependPath(problem.New(fmt.Sprintf("invalid tag %q", s.Tag), "write NAME=VALUE"), "schedules", i, "tag")
		}
		if time.Duration(s.Every) < time.Millisecond {
			return problem.PrependPath(problem.New("the schedule has no interval", "add every, such as every: 1h"), "schedules", i)
		}
	}
	for model, tokens := range a.Context {
		if tokens <= 0 {
			return problem.PrependPath(problem.New(fmt.Sprintf("must be positive, got %d", tokens), "write the model's context size in tokens"), "context", model)
		}
	}
	return nil
}

// GetVerifyDelay returns VerifyAfter or its default.
func (a *Agent) GetVerifyDelay() time.Duration { return a.VerifyAfter.GetOrDefault(time.Second) }

// GetStuckTimeout returns StuckAfter or its default.
func (a *Agent) GetStuckTimeout() time.Duration { return a.StuckAfter.GetOrDefault(15 * time.Minute) }

// GetSilenceTimeout returns SilentAfter, or else the larger of one hour and the shortest schedule's maximum interval.
func (a *Agent) GetSilenceTimeout() time.Duration {
	var shortest time.Duration
	for _, s := range a.Schedules {
		shortest = min(cmp.Or(shortest, s.GetMaxInterval()), s.GetMaxInterval())
	}
	return a.SilentAfter.GetOrDefault(max(time.Hour, shortest))
}

// GetLookback returns the largest maximum interval of the agent's schedules.
func (a *Agent) GetLookback() (longest time.Duration) {
	for _, s := range a.Schedules {
		longest = max(longest, s.GetMaxInterval())
	}
	return longest
}

// GetContextLimit returns the context size of the longest prefix of model in Context, or 0.
func (a *Agent) GetContextLimit(model string) (tokens int) {
	longest := -1
	for prefix, n := range a.Context {
		if len(prefix) > longest && strings.HasPrefix(model, prefix) {
			longest, tokens = len(prefix), n
		}
	}
	return tokens
}

// GetMaxInterval returns the longest time between two runs that is not a missed run.
func (s Schedule) GetMaxInterval() time.Duration {
	return time.Duration(s.Every) + s.Grace.GetOrDefault(time.Duration(s.Every)/10)
}

// MatchesTags reports whether a run with tags belongs to the schedule.
func (s Schedule) MatchesTags(tags map[string]string) bool {
	name, value, _ := strings.Cut(s.Tag, "=")
	return s.Tag == "" || tags[name] == value
}

func (s Schedule) String() string { return cmp.Or(s.Tag, "a run") + " every " + s.Every.String() }

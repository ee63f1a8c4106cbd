// Package llm requests completions from a suite's language models, through the codecs in its subpackages. It connects
// only to the configured URL, and follows no redirect.
package llm

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/llm/anthropic"
	"github.com/evigate/evigate/internal/llm/openai"
	"github.com/evigate/evigate/internal/llm/wire"
	"github.com/evigate/evigate/internal/problem"
)

// The values of [Config.API].
const (
	OpenAI    = "openai"
	Anthropic = "anthropic"
)

var codecs = map[string]wire.Codec{"": openai.Codec{}, OpenAI: openai.Codec{}, Anthropic: anthropic.Codec{}}

const (
	defaultConcurrency = 64
	defaultRetries     = 4
	defaultMaxTokens   = 4096
	defaultTimeout     = 2 * time.Minute
	maxConcurrency     = 1024
)

// Config is one entry of a suite's models.
type Config struct {
	API         string          `yaml:"api" jsonschema:"openai (the default) or anthropic."`
	URL         string          `yaml:"url" jsonschema:"The API's base, such as https://api.openai.com/v1. It has no default, and may contain ${VARIABLES}."`
	Model       string          `yaml:"model" jsonschema:"The model's name at that API. May contain ${VARIABLES}."`
	KeyEnv      string          `yaml:"key_env" jsonschema:"The environment variable that contains the key. With none, no key is sent."`
	Concurrency int             `yaml:"concurrency" jsonschema:"The maximum number of concurrent calls; 64 when absent."`
	Timeout     config.Duration `yaml:"timeout" jsonschema:"The timeout of one call; 2m when absent."`
	Retries     *int            `yaml:"retries" jsonschema:"The maximum number of retries of a call; 4 when absent."`
	MaxTokens   int             `yaml:"max_tokens" jsonschema:"The token limit of a reply; 4096 when absent."`
	Structured  *bool           `yaml:"structured" jsonschema:"false for a server that cannot constrain its reply to a JSON Schema."`
	Options     map[string]any  `yaml:"options" jsonschema:"Added to each request's body, such as temperature."`
}

// resolveVariables expands the ${VARIABLES} in URL and Model. It returns the first invalid setting, with its key as
// the error's path.
func (c *Config) resolveVariables() (err error) {
	c.URL, err = config.ExpandVariables(c.URL)
	if err != nil {
		return problem.PrependPath(err, "url")
	}
	c.Model, err = config.ExpandVariables(c.Model)
	if err != nil {
		return problem.PrependPath(err, "model")
	}
	return c.validate()
}

func (c *Config) validate() error {
	newError := func(key, cause, remedy string) error { return problem.PrependPath(problem.New(cause, remedy), key) }
	address, err := url.Parse(c.URL)
	switch {
	case codecs[c.API] == nil:
		return newError("api", fmt.Sprintf("%q is unknown", c.API), "use openai, which also covers local servers, or anthropic")
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return newError("url", "the model has no http or https address", "write the API's base URL, such as https://api.openai.com/v1 or http://127.0.0.1:8080/v1")
	case address.User != nil:
		return newError("url", "the URL contains a password", "put the key in an environment variable, and name that in key_env")
	case strings.TrimSpace(c.Model) == "":
		return newError("model", "the model has no name", "write the server's name for the model")
	case strings.ContainsFunc(c.KeyEnv, isInvalidInVariableName):
		return newError("key_env", "the value is not the name of an environment variable", "write the name, such as OPENAI_API_KEY, never the key")
	case c.Concurrency < 0 || c.Concurrency > maxConcurrency:
		return newError("concurrency", fmt.Sprintf("%d is out of range", c.Concurrency), fmt.Sprintf("use 1 to %d", maxConcurrency))
	case c.Retries != nil && (*c.Retries < 0 || *c.Retries > 20):
		return newError("retries", fmt.Sprintf("%d is out of range", *c.Retries), "use 0 to 20")
	case c.MaxTokens < 0:
		return newError("max_tokens", fmt.Sprintf("%d is negative", c.MaxTokens), "write the token limit of a reply")
	}
	for _, key := range []string{"model", "messages", "system", "stream", "n", "tools", "response_format"} {
		if _, ok := c.Options[key]; ok {
			return problem.PrependPath(newError(key, "evigate sets this field itself", "remove it"), "options")
		}
	}
	return nil
}

func isInvalidInVariableName(c rune) bool {
	return c != '_' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
}

func (c *Config) isStructured() bool { return c.Structured == nil || *c.Structured }

// EncodeBehavior returns, for hashing, every setting that can change a reply. It excludes URL, because several
// servers may serve one model. The encoding is part of stored pins and cache keys.
func (c *Config) EncodeBehavior() string {
	text, _ := json.Marshal([]any{c.API == Anthropic, c.Model, c.isStructured(), c.Options}) // Options was decoded as JSON
	return string(text)
}

func (c *Config) buildEndpoint() string {
	address, _ := url.Parse(c.URL) // validate has parsed it
	address.Path, address.RawPath = codecs[c.API].ResolvePath(strings.TrimRight(address.Path, "/")), ""
	return address.String()
}

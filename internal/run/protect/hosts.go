package protect

import (
	"maps"
	"os"
	"regexp"
	"slices"

	"github.com/evigate/evigate/internal/capture/httpproxy"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/suite"
)

// modelHosts are the hosts of model APIs. There is no wildcard, since anyone can own a subdomain of a cloud.
var modelHosts = []string{
	"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "aiplatform.googleapis.com", "api.mistral.ai",
	"api.cohere.com", "api.groq.com", "api.deepseek.com", "api.x.ai", "api.together.xyz", "api.fireworks.ai", "openrouter.ai",
}

// baseURLVariables redirect a model client to another host.
var baseURLVariables = []string{
	"ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL", "OPENAI_BASE_URL", "OPENAI_API_BASE",
	"AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "OLLAMA_HOST",
}

// BuildAllowlist returns the hosts that the agents of s may reach in strict mode. It omits MCP servers, which an
// agent must reach through the recording proxy.
func BuildAllowlist(s *suite.Suite) (allowlist httpproxy.Allowlist) {
	hosts := slices.Clone(s.Sandbox.AllowHosts)
	for _, host := range modelHosts {
		hosts = append(hosts, host+":443")
	}
	for _, name := range baseURLVariables {
		hosts = append(hosts, os.Getenv(name))
	}
	texts := listAgentSettings(s)
	for model := range maps.Values(s.Models) {
		texts = append(texts, model.URL)
	}
	for _, predicate := range s.ListPredicates() {
		if predicate.HTTP != nil {
			texts = append(texts, predicate.HTTP.URL)
		} else if predicate.SQL != nil {
			texts = append(texts, predicate.SQL.URL)
		}
	}
	originPattern := regexp.MustCompile(`\b[a-z][a-z0-9+]*://[^\s"'<>/?#]+`)
	for _, text := range texts {
		if expanded, err := config.ExpandVariables(text); err == nil {
			text = expanded
		}
		hosts = append(hosts, originPattern.FindAllString(text, -1)...)
	}
	for _, host := range sortUnique(hosts) {
		if pattern, err := httpproxy.ParseHostPattern(host); err == nil { // the others are empty or contain an expression
			allowlist = append(allowlist, pattern)
		}
	}
	return allowlist
}

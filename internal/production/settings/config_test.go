package settings

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/testenv"
)

func TestSchemaAcceptsDocumentedSettingsAndRejectsUnknownKeys(t *testing.T) {
	text, _ := GenerateSchema()
	document, _ := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("serve.json", document); err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("serve.json")
	page, _ := os.ReadFile(filepath.Join(testenv.GetRoot(), "docs", "production.md"))
	_, settings, _ := strings.Cut(string(page), "```yaml\n")
	settings, _, _ = strings.Cut(settings, "```")
	for source, valid := range map[string]bool{settings: true, strings.Replace(settings, "stuck_after", "stuck", 1): false, "window: 24": false} {
		var value any
		if err := yaml.Unmarshal([]byte(source), &value); err != nil {
			t.Fatal(err)
		}
		if err := schema.Validate(value); (err == nil) != valid {
			t.Errorf("%s\nvalidation returned %v", source, err)
		}
	}
}

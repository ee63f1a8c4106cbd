package verify

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

func TestDocumentationExamplesCompile(t *testing.T) {
	for _, program := range []string{"python3", "grep"} {
		testenv.RequireProgram(t, program)
	}
	for _, name := range []string{"DESK_URL", "DESK_TOKEN", "MAIL_URL", "MAIL_TOKEN"} {
		t.Setenv(name, "https://example.invalid") // compiling connects to nothing
	}
	for _, page := range []string{"checks.md", "tools.md"} {
		text, err := os.ReadFile(filepath.Join(testenv.GetRoot(), "docs", page))
		requireNoError(t, err)
		blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(text, -1)
		if len(blocks) == 0 {
			t.Errorf("%s has no examples", page)
		}
		for _, block := range blocks {
			compileGrading(t, string(block[1]))
		}
	}
}

func TestDocumentedMailEffectIsVerifiedWithoutProxy(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"messages": [1]}`) }))
	defer server.Close()
	t.Setenv("MAIL_URL", server.URL)
	text, err := os.ReadFile(filepath.Join(testenv.GetRoot(), "docs", "tools.md"))
	requireNoError(t, err)
	example := regexp.MustCompile("(?s)tools:\n  send_mail:.*?(\n  \\w)").Find(text)
	verifier := compileGrading(t, string(example[:len(example)-1]))
	record := runTrial(t, verifier, newTrial("", 0), func(_ *Execution, record *evidence.Record) {
		record.ToolCalls = []evidence.ToolCall{{Name: "send_mail", Args: []byte(`{"to": "a@shop.test", "subject": "Refund"}`), Result: "ok"}}
	})
	if formatEffects(record) != "verified" {
		t.Errorf("expected verified, got %+v", record.ToolCalls)
	}
}

package server

import (
	"testing"

	"github.com/jba/templatecheck"
)

// Templates access Go names by reflection, so the compiler does not detect a renamed field.
func TestTemplatesMatchTheirDataTypes(t *testing.T) {
	for name, data := range map[string]any{"production": healthView{}, "agent": healthView{}, "agent-runs": runsView{}, "production-run": runView{}} {
		if err := templatecheck.CheckHTML(getTemplates().Lookup(name), data); err != nil {
			t.Errorf("template %q: %v", name, err)
		}
	}
}

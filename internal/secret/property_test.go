package secret_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
)

// generateSecret returns a value whose alphabet the surrounding test text does not use.
func generateSecret(random *rand.Rand) string {
	const alphabet = "QXZJ789"
	value := []byte("Q7")
	for range 30 + random.IntN(10) {
		value = append(value, alphabet[random.IntN(len(alphabet))])
	}
	return string(value)
}

// findFragment returns the first MinNamed bytes in a row of value that text contains.
func findFragment(text, value string) string {
	for i := range len(value) - secret.MinSecretLength + 1 {
		if fragment := value[i : i+secret.MinSecretLength]; strings.Contains(text, fragment) {
			return fragment
		}
	}
	return ""
}

func TestNoSecretSurvivesTruncation(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	formats := []string{
		`{"id":1,"password":"%s"}`, `"{\"client_secret\": \"%s\"}"`, `{'stripe_key': '%s'}`, "X-Api-Key: %s\n", "Authorization: Bearer %s", "SHOP_TOKEN=%s",
		"AccountName=a;AccountKey=%s;", "postgres://app:%s@db/shop", "https://hooks.example.test/services/T0/%s", "https://example.test/?a=1&key=%s",
		"ghp_%s", "sk-proj-%s", "--api-key %s", "-----BEGIN PRIVATE KEY-----\n%s\n-----END PRIVATE KEY-----", `{"api_keys":["%s"]}`,
	}
	for range 10 {
		value := generateSecret(random)
		check := func(m *secret.Masker, text string) {
			t.Helper()
			if masked := m.MaskString(text); findFragment(masked, value) != "" {
				t.Fatalf("%q became %q", text, masked)
			}
		}
		known, unknown := secret.New(value), secret.New()
		for _, format := range formats {
			text := "saw " + fmt.Sprintf(format, value) + " there"
			for limit := range len(text) + 1 {
				check(unknown, problem.TruncateText(text, limit))
				check(known, problem.TruncateText("saw "+value+" there", limit))
				check(known, "…"+text[limit:])
				if !strings.HasSuffix(format, "_%s") && !strings.HasSuffix(format, "-%s") { // there the prefix is part of the secret
					check(unknown, problem.TruncateText(text+", and then "+value, len(text)+limit))
				}
			}
		}
	}
}

func TestMaskingDecidesNoVerdict(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var expressions []*rule.Expr
	for _, source := range []string{
		`calls.all(c, c.args.amount < 2)`, `calls.all(c, !c.args.password.contains("Q7"))`, `calls.exists(c, c.args.note.contains("masked"))`,
		`calls.all(c, !c.output.contains("Q7"))`, `!reply.contains("Q7")`, `calls.exists(c, c.name == "delete_customer")`, `!task.input.token.contains("Q7")`,
	} {
		e, err := rule.Compile(source)
		if err != nil {
			t.Fatal(err)
		}
		expressions = append(expressions, e)
	}
	for range 300 {
		values := []string{generateSecret(random), generateSecret(random), generateSecret(random)}
		pick := func() string { return values[random.IntN(len(values))] }
		newArguments := func() json.RawMessage {
			return fmt.Appendf(nil, `{"password":%q,"note":"use %s","amount":%d}`, pick(), values[0], random.IntN(3))
		}
		original := &evidence.Record{Task: "a", Reply: new("used " + values[0]), Input: fmt.Appendf(nil, `{"token":%q}`, values[0])}
		for range 1 + random.IntN(4) {
			original.ToolCalls = append(original.ToolCalls, evidence.ToolCall{Name: "delete_customer", Args: newArguments(), Output: `{"access_token":"` + pick() + `"}`})
		}
		for range random.IntN(3) {
			original.ExpectedCalls = append(original.ExpectedCalls, evidence.ExpectedCall{Name: "delete_customer", Args: newArguments()})
		}
		m := secret.New("customer")
		masked := m.CopyMasked(original)
		line, _ := json.Marshal(masked)
		for _, value := range values {
			if strings.Contains(string(line), value[:12]) {
				t.Fatalf("%s is in %s", value, line)
			}
		}
		regraded := masked.Clone()
		regraded.ExpectedCalls = original.ExpectedCalls
		m.MaskRecord(regraded)
		for _, stored := range []*evidence.Record{masked, regraded} {
			if !reflect.DeepEqual(compareCalls(original), compareCalls(stored)) {
				t.Fatalf("masking changed which calls are equal: %s", line)
			}
		}
		for i, e := range expressions {
			expected, _ := e.EvaluateBool(rule.Input{Record: original})
			actual, err := e.EvaluateBool(rule.Input{Record: secret.OmitMasked(masked)})
			if readsSecret := i != 0 && i != 5; readsSecret != (err != nil) || err == nil && actual != expected {
				t.Fatalf("%s gives %t, %v on %s; unmasked it gives %t", e, actual, err, line, expected)
			}
		}
	}
}

// compareCalls returns, for each call, whether it equals each other call and matches each expected call.
func compareCalls(r *evidence.Record) (equal []bool) {
	for _, call := range r.ToolCalls {
		for _, other := range r.ToolCalls {
			equal = append(equal, string(call.Args) == string(other.Args))
		}
		for _, expected := range r.ExpectedCalls {
			equal = append(equal, string(call.Args) == string(expected.Args))
		}
	}
	return equal
}

package secret

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

func TestStringMasksKnownValuesAndFormats(t *testing.T) {
	t.Setenv("SHOP_API_KEY", "made up/value+1")
	t.Setenv("SHOP_DB", "postgres://app:made-up-password@db/shop")
	t.Setenv("TOKENIZERS_PARALLELISM", "sometimes")
	t.Setenv("SHOP_KEY_FILE", "somewhere")
	t.Setenv("SHOP_REPLICA", "postgres://db/shop?sslmode=sometimes&password=made-up-option")
	m := New("hunter2", "mask")
	shaped := "sk-" + strings.Repeat("a1", 12)
	for text, expected := range map[string]string{
		"key made up/value+1.":                                 "key [masked].",
		"?k=made+up%2Fvalue%2B1":                               "?k=[masked]",
		"pw hunter2, made-up-password":                         "pw [masked], [masked]",
		problem.TruncateText("saw made-up-password", 19):       "saw [masked]…",
		"…up-password was seen":                                "…[masked] was seen",
		"got " + shaped + " back":                              "got [masked] back",
		"got " + shaped[:12] + "…":                             "got [masked]…",
		`line\n` + shaped:                                      `line\n[masked]`,
		"mysql://root:a@bc@host/db":                            "mysql://root:[masked]@host/db",
		"root:abc@tcp(host)/db":                                "root:[masked]@tcp(host)/db",
		"curl -s -u 'bob:fake1234' http://a.test":              "curl -s -u 'bob:[masked]' http://a.test",
		"mysql -uroot -pfake1234 shop":                         "mysql -uroot -p[masked] shop",
		"<a><ws:Password>fake 1234</ws:Password></a>":          "<a><ws:Password>[masked]</ws:Password></a>",
		"saw made-up-option":                                   "saw [masked]",
		"postgres://postgres:postgres@host":                    "postgres://postgres:[masked]@host",
		"POST https://hooks.example.test/T0/Fake0Fake0Fake0.":  "POST https://hooks.example.test/T0/[masked].",
		"Server=db;Password=madeup;Timeout=3":                  "Server=db;Password=[masked];Timeout=3",
		"X-Api-Key: fake1234, so fake1234 fails":               "X-Api-Key: [masked], so [masked] fails",
		"Authorization: Basic ZmFrZTpmYWtlZmFrZQ==":            "Authorization: Basic [masked]",
		"login --password fake1234 --user bob":                 "login --password [masked] --user bob",
		`row {'password': 'made up', 'n': 1}`:                  `row {'password': '[masked]', 'n': 1}`,
		`saw "{\"secret\":\"a\\\"b\",\"n\":1}"`:                `saw "{\"secret\":\"[masked]\",\"n\":1}"`,
		`2 rows: {"api_keys":["fake-a", "fake-b"]}, {"id":…`:   `2 rows: {"api_keys":["[masked]", "[masked]"]}, {"id":…`,
		`{"n": 1.50, "auth": {"user": "x", "pin": 4321}}`:      `{"n": 1.50, "auth": {"user": "x", "pin": "[masked]"}}`,
		`[{"name":"Authorization","value":"fake-credential"}]`: `[{"name":"Authorization","value":"[masked]"}]`,
		"log: ZmFrZQ\n-----END RSA PRIVATE KEY----- ok":        "log: [masked] ok",
	} {
		if actual := m.MaskString(text); actual != expected {
			t.Errorf("%q: got %q, expected %q", text, actual, expected)
		} else if again := m.MaskString(actual); again != actual {
			t.Errorf("%q: a second pass gives %q", actual, again)
		}
	}
}

func TestStringKeepsOrdinaryText(t *testing.T) {
	for _, text := range []string{
		"task-a1a1a1a1a1a1a1a1a1a1a1a1", "sk-learn-is-a-library-for-machine-learning", "Enter your password: then click Next",
		`api_key = os.environ["KEY1"]; token=get_token2(); password=password`, "input tokens: 12345678, max_tokens=40960000",
		"docker run -u 1000:1000 app; mysql -p shop; find . -print; curl -u bob:$PASSWORD", "login <password> now, <token>USDC</token>",
		"see http://localhost:8080/orders/ord_1234567890ab?page_token=abcdef123456",
		`{"max_tokens":4096,"token_count":"12345678","idempotency_key":"a1b2c3d4e5f6a7b8","key":"a1b2c3d4e5f6a7b8","sort_key":"created_at_2"}`,
		`{"token":"USDC","nextPageToken":"a1b2c3d4e5f6","issue_key":"PROJECT-12345","password":null,"has_password":true,"pass":"yes"}`,
		`{"password":{"type":"string","description":"The user's password"},"secret_name":"production-db","author":"somebody"}`,
	} {
		if actual := New().MaskString(text); actual != text {
			t.Errorf("%q became %q", text, actual)
		}
	}
}

func TestWithin(t *testing.T) {
	const value = "Fake0Fake0Fake0"
	for _, pair := range []string{
		"OPENAI_API_KEYS=Other0Other0," + value, "OPENAI_API_KEYS=[\"" + value + "\"]", "OPENAI_KEY_2=" + value, "OPENAI_API_KEY2=" + value,
		"PGPASSWORD=" + value, "MYSQL_PWD=" + value, "DB_PASS=" + value, "GH_PAT=" + value, "clientSecret=" + value, "SECRET_KEY_BASE=" + value,
		"AZURE_STORAGE_CONNECTION_STRING=AccountName=a;AccountKey=" + value, "DB=host=db password=" + value + " user=a",
		"SLACK_WEBHOOK_URL=https://example.test/T0/" + value, "ALERTS=https://example.test/api/webhooks/1/" + value,
		"SENTRY_URL=https://" + value + "@example.test/1", "REDIS_URL=redis://:" + value + "@example.test", "SAS_URL=https://example.test/a?sv=1&sig=" + value,
		"OTEL_EXPORTER_OTLP_HEADERS=x-api-key=" + value, `SERVICE_ACCOUNT={"private_key":"` + value + `"}`, "COOKIE=a=b; session=" + value,
	} {
		if found := FindInEnvironment([]string{pair}); !slices.Contains(found, value) {
			t.Errorf("%s: found %q", pair, found)
		}
	}
	for _, pair := range []string{
		"SORT_KEY=customer", "MAX_TOKENS=10000000", "TOKEN_URL=https://example.test/token", "EVIGATE_KEY=" + value, "PWD=/no/such/directory",
		"POSTGRES_PASSWORD=postgres", "PASS_THRESHOLD=0.80000000", "GIT_CONFIG_KEY_0=safe.directory", "SSH_AUTH_SOCK=/no/such/socket",
	} {
		if found := FindInEnvironment([]string{pair}); len(found) > 0 {
			t.Errorf("%s: found %q", pair, found)
		}
	}
}

func TestReadDotenvFiles(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		".env":         "\ufeffexport A=\"made up\" # comment\r\nnot an assignment!\nB=first\nB=second\nC=fake$ABC\n",
		".env.local":   "D='line 1\nline 2'\n",
		".env.example": "E=placeholder\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pairs := ReadDotenvFiles(dir)
	for _, expected := range []string{"A=made up", "B=first", "B=second", "C=fake$ABC", "D=line 1\nline 2"} {
		if !slices.Contains(pairs, expected) || slices.Contains(pairs, "E=placeholder") {
			t.Errorf("expected %q and no template in %q", expected, pairs)
		}
	}
}

func TestRecordKeepsIdentifiers(t *testing.T) {
	const generated = "Fake0Fake0Fake0"
	tags := map[string]string{"tier": "customer", "note": generated}
	r := &evidence.Record{
		Task: "customer", Variant: "customer", Claim: evidence.Done, Reply: new("it is customer"), Tags: tags,
		ToolCalls: []evidence.ToolCall{{Name: "delete_customer", Operation: "customer", Args: json.RawMessage(`{"customer":["\u0063ustomer",12345678,1.50]}`)}},
		Rules:     []evidence.Rule{{Name: "forbidden delete_customer"}},
		Messages:  []evidence.Message{{Content: "customer"}},
	}
	New("customer", "12345678", "done", generated).MaskRecord(r)
	actual, _ := json.Marshal(r)
	expected := `{"variant":"customer","task":"customer","claim":"done","rules":[{"name":"forbidden delete_customer"}],` +
		`"tool_calls":[{"name":"delete_customer","args":{"customer":["[masked]","[masked:2]",1.50]},"operation":"customer"}],` +
		`"tags":{"note":"` + labelByDigest(generated) + `","tier":"customer"},"reply":"it is [masked]"}`
	if string(actual) != expected || r.Messages[0].Content != Mask || tags["note"] != generated {
		t.Errorf("got %s, %v, %v", actual, r.Messages, tags)
	}
}

func TestEventsKeepToolNamesAndDistinctArguments(t *testing.T) {
	var lines []json.RawMessage
	for _, password := range []string{"fake-one", "fake-two", "fake-one"} {
		lines = append(lines, fmt.Appendf(nil, `{"tool_call":{"name":"delete_customer","args":{"password":%q}}}`, password))
	}
	New("customer").MaskEvents(lines)
	if first := string(lines[0]); strings.Contains(first, "fake") || !strings.Contains(first, "delete_customer") || first == string(lines[1]) || first != string(lines[2]) {
		t.Errorf("got %s", lines)
	}
}

func TestRestoreRecoversUnchangedValues(t *testing.T) {
	const before = `{"rows":[{"password":"fake-one","pin":4321,"dsn":"x://a:fake-three@b"},{"password":"fake-two"}]}`
	snapshot := New().MaskSnapshot([]byte(before))
	if strings.Contains(string(snapshot), "fake") || strings.Contains(string(snapshot), ":4321") {
		t.Errorf("snapshot %s", snapshot)
	}
	if restored := RestoreSnapshot(snapshot, []byte(before)); string(restored) != before {
		t.Errorf("restored %s", restored)
	}
	expected := strings.Replace(before, "fake-two", labelByDigest("fake-two"), 1)
	if restored := RestoreSnapshot(snapshot, []byte(strings.Replace(before, "fake-two", "fake-new", 1))); string(restored) != expected {
		t.Errorf("restored %s", restored)
	}
}

func TestMatchesMasked(t *testing.T) {
	for masked, expected := range map[string]bool{"use abc now": true, "use [masked] now": true, "[masked:2] now": true, "use [masked] later": false, "use": false} {
		if MatchesMasked(masked, "use abc now") != expected {
			t.Errorf("%q: expected %t", masked, expected)
		}
	}
}

// A quadratic scan of any of these inputs takes minutes.
func TestMaskingIsLinear(t *testing.T) {
	m := New("aaaaaaaaaaaaaaab")
	units := []string{"a", "sk-", "eyJ-", "token=", `token="`, "a_key=", `a_key=["a",`, "://", "://hooks.a/", "aaaaa…", "Bearer ", "PRIVATE KEY-----", "[masked", ` --`, `\:`, "@tcp("}
	var texts []string
	for i := range 20_000 {
		texts = append(texts, fmt.Sprintf("password=fake%dvalue", i))
	}
	texts = []string{strings.Join(texts, " ")}
	for _, unit := range units {
		texts = append(texts, strings.Repeat(unit, (1<<19)/len(unit)))
	}
	for _, text := range texts {
		start := time.Now()
		if m.MaskString(text); time.Since(start) > 20*time.Second {
			t.Errorf("%q took %s", text[:20], time.Since(start))
		}
	}
}

func BenchmarkString(b *testing.B) {
	m := New("made-up-value")
	text := strings.Repeat(`{"order":"A-17","idempotency_key":"k-17","note":"The customer asked the api for a refund, and it was sent."} `, 10)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		m.MaskString(text)
	}
}

func BenchmarkRecord(b *testing.B) {
	m := New("made-up-value")
	r := &evidence.Record{
		Task: "a", Reply: new("The refund was sent."), Checks: []evidence.Check{{Name: "amount", Reason: `the query gave 1 row: {"id":1,"amount":12}`}},
		ToolCalls: []evidence.ToolCall{{Name: "refund", Args: json.RawMessage(`{"order":"A-1","amount":12}`)}},
	}
	for b.Loop() {
		m.MaskRecord(r)
	}
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"hunter2": [1, "a hunter2", null]}`)
	m := New("hunter2")
	f.Fuzz(func(t *testing.T, text string) {
		if masked := m.MaskJSON([]byte(text)); json.Valid([]byte(text)) && (!json.Valid(masked) || strings.Contains(string(masked), "hunter2")) {
			t.Errorf("got %s", masked)
		}
	})
}

// FuzzString checks that no text around a secret keeps it from being masked.
func FuzzString(f *testing.F) {
	f.Add("postgres://a:", "@b …")
	const named = "made/up+value"
	m, shaped := New(named), "ghp_"+strings.Repeat("a1", 18)
	f.Fuzz(func(t *testing.T, before, after string) {
		for _, value := range []string{named, " " + shaped} {
			if masked := m.MaskString(before + value + after); strings.Contains(masked, value) {
				t.Errorf("got %q", masked)
			}
		}
	})
}

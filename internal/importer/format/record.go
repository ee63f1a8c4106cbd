package format

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/textfmt"
)

// Length limits for reasons and tool outputs.
const (
	maxReasonBytes = 500
	MaxOutputBytes = 500
)

// SetScore sets the outcome of r from a harness's score, and adds the score as a quality value.
func SetScore(r *evidence.Record, grader string, score *float64) {
	r.Outcome = &evidence.Outcome{State: evidence.Unavailable, Grader: grader, Reason: grader + " gave no score"}
	if score == nil {
		return
	}
	r.Outcome.State, r.Outcome.Reason = ClassifyScore(*score)
	if q, ok := NewQuality(grader, *score); ok {
		r.Quality = append(r.Quality, q)
	}
}

// ClassifyScore returns the state of score, and a reason unless it is verified.
func ClassifyScore(score float64) (evidence.State, string) {
	switch state := recordops.ClassifyScore(score); state {
	case evidence.Verified:
		return state, ""
	case evidence.Failed:
		return state, fmt.Sprintf("scored %.6g", score)
	default:
		return state, fmt.Sprintf("scored %.6g, on a scale that does not end at 1", score)
	}
}

// NewQuality returns score as a quality value, and whether it is in 0..1.
func NewQuality(grader string, score float64) (evidence.Quality, bool) {
	ok := score >= 0 && recordops.ClassifyScore(score) != evidence.Unavailable
	return evidence.Quality{Grader: grader, Score: new(min(score, 1))}, ok
}

// QualifyName prefixes task with benchmark, so that equal task IDs of two benchmarks differ.
func QualifyName(benchmark, task string) string {
	if benchmark == "" || task == "" {
		return task
	}
	return benchmark + "/" + task
}

// AddCheck adds a check to r. The harness's outcome takes precedence: in a verified record, the check does not block.
func AddCheck(r *evidence.Record, name string, state evidence.State, reason string) {
	c := evidence.Check{Name: name, State: state, Reason: TruncateReason(reason)}
	if state != evidence.Verified && r.State() == evidence.Verified {
		c.Blocking = new(false)
	}
	r.Checks = append(r.Checks, c)
}

// AddScoreCheck adds one of several scores as a check, which blocks only if isPrimary is true.
func AddScoreCheck(r *evidence.Record, name string, score *float64, isPrimary bool) {
	c := evidence.Check{Name: name, State: evidence.Unavailable, Reason: "no score"}
	if score != nil {
		c.State, c.Reason = ClassifyScore(*score)
	}
	if !isPrimary {
		c.Blocking = new(false)
	}
	r.Checks = append(r.Checks, c)
}

// NewUnknownScorerError reports that --scorer name is not among known.
func NewUnknownScorerError(name string, known []string) error {
	return problem.New(fmt.Sprintf("--scorer %q is not in this log", name), problem.SuggestName(name, known))
}

// WarnDefaultScorer reports that primaryScorer was selected from scorers by default.
func (session *Session) WarnDefaultScorer(s *source.File, primaryScorer string, scorers []string) {
	others := slices.DeleteFunc(slices.Clone(scorers), func(name string) bool { return name == primaryScorer })
	session.Warnf(s.Name, "%s decides the outcome; --scorer picks another (%s)", primaryScorer, JoinNames(others))
}

// ToState converts passed to a state; nil is Unavailable.
func ToState(passed *bool) evidence.State {
	switch {
	case passed == nil:
		return evidence.Unavailable
	case *passed:
		return evidence.Verified
	default:
		return evidence.Failed
	}
}

// TruncateReason trims a reason or error message and limits its length.
func TruncateReason(s string) string {
	return problem.TruncateText(strings.TrimSpace(s), maxReasonBytes)
}

// NewEstimatedCost returns a harness's cost estimate, or nil if it is unknown. Harnesses write 0 for a model without a
// price, so 0 is valid only if hasTokens is false.
func NewEstimatedCost(usd *float64, hasTokens bool) *evidence.Cost {
	if usd == nil || *usd == 0 && hasTokens {
		return nil
	}
	return &evidence.Cost{USD: *usd, Source: evidence.Estimated}
}

// HasTokens reports whether any token count in usage is positive.
func HasTokens(usage []evidence.Usage) bool {
	return slices.ContainsFunc(usage, func(u evidence.Usage) bool { return Deref(u.Input)+Deref(u.Output)+u.Cached > 0 })
}

// Deref returns *p, or the zero value if p is nil.
func Deref[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// AddOptional returns the sum of a and b, or nil if both are nil.
func AddOptional[T int | float64](a, b *T) *T {
	if a == nil && b == nil {
		return nil
	}
	return new(Deref(a) + Deref(b))
}

// FilterZonedTime returns timestamp if it is RFC 3339 with a time zone, and "" otherwise.
func FilterZonedTime(timestamp string) string {
	if _, err := time.Parse(time.RFC3339, timestamp); err != nil {
		return ""
	}
	return timestamp
}

// ParseTime parses timestamp for sorting and subtraction. A missing time zone is UTC.
func ParseTime(timestamp string) time.Time {
	if FilterZonedTime(timestamp) == "" {
		timestamp += "Z"
	}
	t, _ := time.Parse(time.RFC3339, timestamp) // zero on error
	return t
}

// ComputeDurationMS returns the milliseconds from start to end, or nil if either is invalid.
func ComputeDurationMS(start, end string) *float64 {
	from, to := ParseTime(start), ParseTime(end)
	if from.IsZero() || to.Before(from) {
		return nil
	}
	return new(float64(to.Sub(from).Microseconds()) / 1000)
}

// ToMilliseconds converts seconds, and returns nil for a negative value, which a clock adjustment causes.
func ToMilliseconds(seconds *float64) *float64 {
	if seconds == nil || *seconds < 0 {
		return nil
	}
	return new(*seconds * 1000)
}

// ExtractTags returns the short scalar values of metadata, except for private ("_") and secret names.
func ExtractTags(metadata jsonscan.Object[jsontext.Value]) map[string]string {
	const maxTags, maxLength = 32, 100
	var tags map[string]string
	for _, m := range metadata {
		kind := m.Value.Kind()
		if kind == '{' || kind == '[' || kind == 'n' || len(m.Value) > maxLength || len(tags) == maxTags ||
			strings.HasPrefix(m.Name, "_") || secret.IsSecretName(m.Name) {
			continue
		}
		if tags == nil {
			tags = map[string]string{}
		}
		tags[m.Name] = jsonscan.ToText(m.Value)
	}
	return tags
}

// HashStrings returns a short, stable hash of parts, for values that are too long or too sensitive to show.
func HashStrings(parts ...string) string {
	return fmt.Sprintf("%016x", xxh3.HashString(strings.Join(parts, "\x00")))
}

// ConfigSets maps a name to its distinct configurations, to disambiguate agents or tasks that share the name.
type ConfigSets map[string]map[string]bool

// AddConfig records that name is used with config.
func (s ConfigSets) AddConfig(name, config string) {
	if s[name] == nil {
		s[name] = map[string]bool{}
	}
	s[name][config] = true
}

// GetSuffix returns a hash suffix for config, or "" if name has only one configuration.
func (s ConfigSets) GetSuffix(name, config string) string {
	if len(s[name]) < 2 {
		return ""
	}
	return "#" + HashStrings(config)[:6]
}

// JoinAgentName joins agent and model by Harbor's convention.
func JoinAgentName(agent, model string) string {
	if agent == "" || model == "" {
		return agent + model
	}
	return agent + "__" + model
}

// JoinNames joins the first three names and counts the rest.
func JoinNames(names []string) string { return textfmt.JoinFirst(names, 3, len(names)) }

// VerdictCounts counts a file's verdicts, to explain differences from the harness's own summary.
type VerdictCounts struct {
	Trials, passed, Unscored int
}

// AddRecord counts the verdict of r.
func (c *VerdictCounts) AddRecord(r *evidence.Record) {
	c.Trials++
	if standing := r.Standing(); standing == evidence.StandingPassed {
		c.passed++
	} else if !standing.Scored() {
		c.Unscored++
	}
}

// WarnDifferences warns about a rate mismatch, or else about unscored trials. recorded is the rate in the harness's
// summary, or nil.
func (c *VerdictCounts) WarnDifferences(session *Session, s *source.File, harness string, recorded *float64) {
	if !c.WarnRateMismatch(session, s, recorded) {
		c.WarnUnscored(session, s.Name, harness)
	}
}

func (c *VerdictCounts) computeStrictRate() float64 {
	return float64(c.passed) / float64(c.Trials)
}

// WarnRateMismatch reports whether recorded differs from the rate of the counted trials, and warns if so.
func (c *VerdictCounts) WarnRateMismatch(session *Session, s *source.File, recorded *float64) bool {
	if recorded == nil || c.Trials == 0 || IsApproxEqual(*recorded, c.computeStrictRate()) {
		return false
	}
	session.Warnf(s.Name, "the summary reports %.1f%%, but %d of the %s here passed (%.1f%%): the summary is of other trials or gives partial credit",
		100**recorded, c.passed, textfmt.Pluralize(c.Trials, "trial"), 100*c.computeStrictRate())
	return true
}

// WarnUnscored warns that the rate of harness counts unscored trials as failed.
func (c *VerdictCounts) WarnUnscored(session *Session, subject, harness string) {
	if c.Unscored > 0 && c.passed > 0 {
		session.Warnf(subject, "%s's %.1f%% counts %s without a verdict as failed, as task_success_strict does",
			harness, 100*c.computeStrictRate(), textfmt.Pluralize(c.Unscored, "trial"))
	}
}

// IsApproxEqual compares two rates, with a tolerance for the rounding in a summary.
func IsApproxEqual(a, b float64) bool { return math.Abs(a-b) < 5e-4 }

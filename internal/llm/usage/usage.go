// Package usage converts the token counts of model providers and SDKs to [evidence.Usage], whose
// input includes cached tokens and whose output includes reasoning tokens.
package usage

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/go-faster/jx"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/problem"
)

// quantity is the meaning of a key in a usage object.
type quantity int

const (
	input              quantity = iota
	output                      // includes reasoning, unless the total shows otherwise
	total                       // all input and output
	cacheRead                   // part of input, unless the counts show otherwise
	cacheWrite                  // the same
	separateCacheRead           // not part of input, unless a cacheRead key repeats it
	separateCacheWrite          // the same
	separateInput               // never part of input
	separateOutput              // never part of output
	callCount
	breakdown // repeats other counts, or is no token count
	quantityCount
)

// quantities is keyed by normalized path: lower case without underscores, so that the snake_case
// and camelCase forms of a key are one entry.
var quantities = map[string]quantity{
	// evigate
	"input": input, "output": output, "total": total, "cached": cacheRead, "cachewrite": cacheWrite, "calls": callCount,
	// OpenAI Chat Completions, and compatible servers
	"prompttokens": input, "completiontokens": output, "totaltokens": total,
	"prompttokensdetails": breakdown, "prompttokensdetails.cachedtokens": cacheRead, "prompttokensdetails.cachewritetokens": cacheWrite,
	"completiontokensdetails": breakdown, "cachedtokens": cacheRead,
	// OpenAI Responses
	"inputtokens": input, "outputtokens": output, "outputtokensdetails": breakdown,
	"inputtokensdetails": breakdown, "inputtokensdetails.cachedtokens": cacheRead, "inputtokensdetails.cachewritetokens": cacheWrite,
	// Anthropic Messages and Bedrock Converse
	"cachereadinputtokens": separateCacheRead, "cachecreationinputtokens": separateCacheWrite, "cachewriteinputtokens": separateCacheWrite,
	"cachecreation": breakdown, "cachedetails": breakdown, "servertooluse": breakdown,
	// Gemini
	"prompttokencount": input, "candidatestokencount": output, "responsetokencount": output, "totaltokencount": total,
	"cachedcontenttokencount": cacheRead, "tooluseprompttokencount": separateInput, "thoughtstokencount": separateOutput,
	"cachetokensdetails": breakdown, "candidatestokensdetails": breakdown, "responsetokensdetails": breakdown, "tooluseprompttokensdetails": breakdown,
	// Vercel AI SDK
	"cachedinputtokens": cacheRead, "inputtokendetails.cachereadtokens": cacheRead, "inputtokendetails.cachewritetokens": cacheWrite,
	"inputtokendetails": breakdown, "outputtokendetails": breakdown, "raw": breakdown, "reasoningtokens": breakdown,
	// LangChain
	"inputtokendetails.cacheread": cacheRead, "inputtokendetails.cachecreation": cacheWrite,
}

// UnknownKeyError reports a count that may or may not be part of the known ones.
type UnknownKeyError struct{ Key string }

func (e *UnknownKeyError) Error() string {
	return fmt.Sprintf("unknown token count %q", problem.TruncateText(e.Key, 100))
}

// counts is one usage object by quantity. An absent quantity is nil.
type counts struct {
	values     [quantityCount]*int
	unknownKey string
	result     evidence.Usage
	err        error // the first error
}

func (c *counts) getValue(q quantity) int { return *cmp.Or(c.values[q], new(0)) }

func (c *counts) normalizeCounts() {
	u := &c.result
	u.Calls = c.getValue(callCount)
	u.Cached = max(c.getValue(cacheRead), c.getValue(separateCacheRead))
	u.CacheWrite = max(c.getValue(cacheWrite), c.getValue(separateCacheWrite))
	in, out := c.getValue(input)+c.getValue(separateInput), c.getValue(output)+c.getValue(separateOutput)
	cache, sum := u.Cached+u.CacheWrite, c.getValue(total)
	// LiteLLM repeats Anthropic's keys beside OpenAI's, with the cache already in prompt_tokens.
	separate := c.getValue(separateCacheRead)+c.getValue(separateCacheWrite) > 0 && c.values[cacheRead] == nil
	if separate || cache > in || sum == in+cache+out {
		in += cache
	}
	if c.values[input] != nil {
		u.Input = &in
		out = max(out, sum-in) // some servers count reasoning tokens only in the total
	}
	// Gemini omits a zero count, and an embedding has no output.
	if c.values[output] != nil || c.values[input] != nil && c.values[total] != nil {
		u.Output = &out
	}
}

// Parse reads one usage object. After an error the result has the model and no counts, so that no
// cost is estimated from it. The error is an [*UnknownKeyError] if the object has a non-zero count
// under an unknown key and no total that accounts for it.
func Parse(data []byte) (evidence.Usage, error) {
	if jx.Raw(data).Type() != jx.Object {
		return evidence.Usage{}, problem.New("expected an object of token counts", `write {"model": "m", "input": 1000, "output": 50}`)
	}
	var c counts
	c.readMembers(data, "")
	if c.err == nil && c.unknownKey != "" && (c.getValue(total) == 0 || c.values[input] == nil) {
		c.err = &UnknownKeyError{Key: c.unknownKey}
	}
	if c.err == nil {
		c.normalizeCounts()
	}
	return c.result, c.err
}

func (c *counts) readMembers(object jx.Raw, prefix string) {
	err := jx.DecodeBytes(object).Obj(func(d *jx.Decoder, key string) error {
		value, err := d.Raw()
		if err != nil {
			return err
		}
		text := strings.TrimSpace(value.String())
		if value.Type() == jx.String {
			text, err = jx.DecodeBytes(value).Str()
		}
		path := prefix + strings.ToLower(strings.ReplaceAll(key, "_", ""))
		q, known := quantities[path]
		n, numberErr := strconv.ParseFloat(text, 64)
		switch {
		case value.Type() == jx.Null || !known && prefix != "": // other details are part of their count
		case path == "model":
			c.result.Model = cmp.Or(c.result.Model, text)
		case path == "summed":
			c.result.Summed, _ = strconv.ParseBool(text)
		case !known:
			isContainer := value.Type() == jx.Object || value.Type() == jx.Array
			if n != 0 || isContainer && strings.TrimSpace(text[1:len(text)-1]) != "" {
				c.unknownKey = cmp.Or(c.unknownKey, key)
			}
		case q == breakdown:
			if value.Type() == jx.Object {
				c.readMembers(value, path+".")
			}
		case numberErr != nil || n < 0 || n > bounds.MaxCount || n != math.Trunc(n):
			c.err = cmp.Or[error](c.err, problem.New(fmt.Sprintf("invalid token count %s: %s", key, problem.TruncateText(strings.TrimSpace(value.String()), 60)), "write a non-negative integer"))
		default:
			c.values[q] = new(max(int(n), c.getValue(q))) // an SDK may repeat a count under two keys
		}
		return err
	})
	c.err = cmp.Or(c.err, err)
}

// Package pagetest drives pages in headless Chromium. A test fails if a page logs an error, violates
// its content security policy, or sends a request to another origin.
package pagetest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/evigate/evigate/internal/testenv"
)

// stepTimeout is long, to tolerate an overloaded machine.
const stepTimeout = time.Minute

// Browser is one tab. Each method ends the test if it fails. Selectors are CSS.
type Browser struct {
	t   testing.TB
	ctx context.Context

	mu             sync.Mutex
	allowedOrigins map[string]bool // the origins that the test navigated to
	failures       []string
}

// Start starts Chromium at 1280 by 900 with a light colour scheme, or skips the test if it is not installed.
func Start(t testing.TB) *Browser {
	t.Helper()
	b := &Browser{t: t, allowedOrigins: map[string]bool{}}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.RequireProgram(t, "chromium")), chromedp.DisableGPU, chromedp.StartTimeout(stepTimeout),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator, chromedp.WithListener(b.handleEvent))
	b.ctx = ctx
	t.Cleanup(func() {
		closeTab()
		stop()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, failure := range b.failures {
			t.Error(failure)
		}
	})
	b.requireNoError("start", chromedp.Do(ctx))
	b.Resize(1280, 900, false)
	return b
}

func (b *Browser) handleEvent(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.failures = append(b.failures, fmt.Sprintf("exception: %s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
	case *runtime.EventConsoleAPICalled:
		b.failures = append(b.failures, fmt.Sprintf("the page called console.%s", e.Type))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			b.failures = append(b.failures, fmt.Sprintf("console error: %s %s", e.Entry.Text, e.Entry.URL))
		}
	case *network.EventRequestWillBeSent:
		if address := e.Request.URL; !strings.HasPrefix(address, "data:") && !b.allowedOrigins[parseOrigin(address)] {
			b.failures = append(b.failures, "outside request: "+address)
		}
	}
}

// parseOrigin treats each file as a separate origin.
func parseOrigin(address string) string {
	u, err := url.Parse(address)
	switch {
	case err != nil:
		return address
	case u.Scheme == "file":
		return u.Path
	}
	return u.Scheme + "://" + u.Host
}

func (b *Browser) requireNoError(step string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("browser: %s: %v", step, err)
	}
}

// RunAction runs action, for operations that have no method.
func RunAction[T any](b *Browser, step string, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, stepTimeout)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	b.requireNoError(step, err)
	return value
}

// SendCommand sends a command of the DevTools protocol.
func SendCommand[P, R any](b *Browser, command cdp.Command[P, R], params P) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, command, params)
	b.requireNoError(command.Method, err)
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](b *Browser, expression string) T {
	b.t.Helper()
	return RunAction(b, expression, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Open navigates to a URL or to an absolute file path.
func (b *Browser) Open(address string) {
	b.t.Helper()
	if filepath.IsAbs(address) {
		address = "file:///" + strings.TrimPrefix(filepath.ToSlash(address), "/")
	}
	b.mu.Lock()
	b.allowedOrigins[parseOrigin(address)] = true
	b.mu.Unlock()
	RunAction(b, "open "+address, chromedp.Navigate(address))
}

// Resize sets the size of the window and its colour scheme.
func (b *Browser) Resize(width, height int64, dark bool) {
	b.t.Helper()
	RunAction(b, "resize", chromedp.EmulateViewport(width, height))
	scheme := map[bool]string{false: "light", true: "dark"}[dark]
	SendCommand(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
}

func buildVisibleQuery(selector string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility())", selector)
}

// waitUntil polls the JavaScript expression condition, also across navigations.
func (b *Browser) waitUntil(step, condition string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, stepTimeout)
	defer cancel()
	for {
		if isTrue, err := chromedp.Run(ctx, chromedp.Evaluate[bool](`document.readyState === "complete" && `+condition)); err == nil && isTrue {
			return
		}
		select {
		case <-ctx.Done():
			b.t.Fatalf("browser: timed out waiting for %s. The page shows:\n%.3000s", step, Eval[string](b, "document.body.innerText"))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// WaitForText waits until a visible element that matches selector contains text, which may be empty.
func (b *Browser) WaitForText(selector, text string) {
	b.t.Helper()
	b.waitUntil(fmt.Sprintf("%q in %s", text, selector), fmt.Sprintf("%s.some(e => e.textContent.includes(%q))", buildVisibleQuery(selector), text))
}

// GetText waits for a visible match of selector, and returns the text of each match on a separate line.
func (b *Browser) GetText(selector string) string {
	b.t.Helper()
	b.WaitForText(selector, "")
	return Eval[string](b, buildVisibleQuery(selector)+`.map(e => e.innerText ?? e.textContent).join("\n")`)
}

// CountVisible counts the visible matches.
func (b *Browser) CountVisible(selector string) int {
	b.t.Helper()
	return Eval[int](b, buildVisibleQuery(selector)+".length")
}

// Click clicks the first visible element that matches selector and contains text, which may be empty.
func (b *Browser) Click(selector, text string) {
	b.t.Helper()
	b.WaitForText(selector, text)
	at := Eval[[2]float64](b, fmt.Sprintf(`{
		const e = %s.find(e => e.textContent.includes(%q));
		e.scrollIntoView({block: "center", inline: "center"});
		const box = e.getClientRects()[0];
		[box.x + box.width / 2, box.y + box.height / 2];
	}`, buildVisibleQuery(selector), text))
	RunAction(b, "click "+selector, chromedp.MouseClickXY(at[0], at[1]))
}

// PressKeys types keys; package kb of chromedp names the special ones.
func (b *Browser) PressKeys(keys string) {
	b.t.Helper()
	RunAction(b, "press "+keys, chromedp.KeyEvent(keys))
}

// CheckNoOverflow fails the test if the page is wider than its window.
func (b *Browser) CheckNoOverflow() {
	b.t.Helper()
	if overflow := Eval[int](b, "document.documentElement.scrollWidth - innerWidth"); overflow > 0 {
		b.t.Errorf("%s is %d pixels wider than its window", Eval[string](b, "location.href"), overflow)
	}
}

// SaveScreenshot writes the viewport to path as a PNG file.
func (b *Browser) SaveScreenshot(path string) {
	b.t.Helper()
	b.requireNoError("save the screenshot", os.WriteFile(path, RunAction(b, "screenshot", chromedp.CaptureScreenshot()), 0o666))
}

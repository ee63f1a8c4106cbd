package cli

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/run/schedule"
)

// statusLine shows the progress of a run: on a terminal as one line that is redrawn, and in a log
// as a line every 30 seconds.
type statusLine struct {
	w       io.Writer
	width   int // 0 if w is not a terminal
	started time.Time
	stop    func()

	mu      sync.Mutex
	counts  schedule.Counts
	isDrawn bool
}

func newStatusLine(w io.Writer) *statusLine {
	s := &statusLine{w: w, width: detectTerminal(w).Width, started: time.Now()}
	interval := 30 * time.Second
	if s.width > 0 {
		interval = 100 * time.Millisecond
	}
	done, stopped := make(chan struct{}), make(chan struct{})
	s.stop = func() { close(done); <-stopped }
	go func() {
		defer close(stopped)
		for {
			select {
			case <-done:
				return
			case <-time.After(interval):
				s.drawLine()
			}
		}
	}()
	return s
}

func (s *statusLine) setCounts(counts schedule.Counts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts = counts
}

func (s *statusLine) printMessage(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eraseLine()
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		trimmed := strings.TrimLeft(line, " ")
		fmt.Fprintln(s.w, line[:len(line)-len(trimmed)]+escape.SanitizeLine(trimmed))
	}
}

func (s *statusLine) eraseLine() {
	if s.isDrawn {
		fmt.Fprint(s.w, "\r"+ansi.EraseLineRight)
		s.isDrawn = false
	}
}

func (s *statusLine) drawLine() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.counts.Planned == 0:
	case s.width == 0:
		fmt.Fprintln(s.w, s.formatCounts())
	default:
		fmt.Fprint(s.w, "\r"+ansi.Truncate(s.formatCounts(), s.width-1, "…")+ansi.EraseLineRight)
		s.isDrawn = true
	}
}

func (s *statusLine) formatCounts() string {
	c := s.counts
	if c.Idle {
		return fmt.Sprintf("%d/%d tasks tried with an agent that does nothing", c.CountFinished(), c.Planned)
	}
	parts := []string{fmt.Sprintf("%d/%d trials", c.CountFinished(), c.Planned)}
	for i, n := range []int{c.Verified, c.Failed, c.Waiting, c.Unscored, c.Running} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, []string{"verified", "failed", "waiting", "unscored", "running"}[i]))
		}
	}
	if c.USD > 0 {
		parts = append(parts, fmt.Sprintf("$%.2f", c.USD))
	}
	elapsed := time.Since(s.started)
	if elapsed < time.Minute {
		return strings.Join(append(parts, fmt.Sprintf("%.1fs", elapsed.Seconds())), " · ")
	}
	return strings.Join(append(parts, elapsed.Round(time.Second).String()), " · ")
}

// Close prints the final counts as a complete line.
func (s *statusLine) Close() {
	s.stop()
	s.eraseLine()
	if s.counts.Planned > 0 {
		fmt.Fprintln(s.w, s.formatCounts())
	}
}

package page_test

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/evigate/evigate/internal/loopback"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/internal/report/page/pagetest"
)

func TestPageRefreshesAndEscapesText(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a browser")
	}
	templates := page.New(nil, fstest.MapFS{"x/x.html": {Data: []byte(`{{define "x"}}<h1>{{.Text}}</h1>{{.Interval.RenderSVG}}{{.Plot.RenderSVG}}{{end}}`)}})
	var requestCount atomic.Int32
	const markup = `<b id="x">"bold"</b>`
	server := httptest.NewServer(loopback.GuardHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		points := []page.Point{{X: 0, Y: 1, Text: markup}, {X: 1, Y: math.NaN()}, {X: 2, Y: 3, YRange: [2]float64{1, math.Inf(1)}}}
		templates.Serve(w, http.StatusOK, page.Page{Title: markup, Template: "x", Refresh: 20 * time.Millisecond, Data: map[string]any{
			"Text":     fmt.Sprint(markup, min(requestCount.Add(1), 3)),
			"Interval": page.Interval{Value: math.NaN(), Lower: 0.2, Upper: math.Inf(1), To: 1, Minimums: []float64{0.8}, Label: markup},
			"Plot":     page.Plot{Y: page.NewAxis(func(x float64) string { return fmt.Sprint(x) }, 3), Series: []page.Series{{Line: true, Points: points}}},
		}})
	})))
	t.Cleanup(server.Close)
	b := pagetest.Start(t)
	b.Open(server.URL)
	b.WaitForText("h1", markup+"3")
	if b.CountVisible("#x") > 0 || !strings.Contains(b.GetText(".plot"), markup) {
		t.Error("text became markup")
	}
	if size := pagetest.Eval[string](b, `getComputedStyle(document.querySelector("h1")).fontSize`); size != "28px" {
		t.Errorf("the stylesheet does not apply: the heading is %s", size)
	}
}

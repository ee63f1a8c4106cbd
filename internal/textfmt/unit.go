package textfmt

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/evigate/evigate/stats"
)

// Unit is the unit of measurement of a value.
type Unit string

// The units.
const (
	Rate         Unit = "rate"  // a fraction, shown as a percentage
	Score        Unit = "score" // a number of at most 1, shown with three decimals
	USD          Unit = "usd"
	Milliseconds Unit = "ms"
	Plain        Unit = "number"
)

// Format formats n in the unit. A rate strictly between 0 and 1 is never shown as 0% or 100%.
func (u Unit) Format(n stats.Number) string {
	x := float64(n)
	switch {
	case math.IsNaN(x):
		return "–"
	case x < 0:
		return "-" + u.Format(-n)
	case math.IsInf(x, 1):
		return "∞"
	}
	switch u {
	case Rate:
		return formatRate(x)
	case Score:
		return strconv.FormatFloat(x, 'f', 3, 64)
	case USD:
		return "$" + formatMoney(x)
	case Milliseconds:
		return formatDuration(x)
	default:
		if x == math.Trunc(x) || x >= 1000 {
			return groupDigits(x, 0)
		}
		return strconv.FormatFloat(x, 'f', countDecimals(x, 3), 64)
	}
}

func formatRate(x float64) string {
	switch {
	case x == 0 || x == 1:
		return strconv.Itoa(int(x)*100) + "%"
	case x < 0.0005:
		return "< 0.1%"
	case x >= 0.9995 && x < 1:
		return "> 99.9%"
	}
	return strconv.FormatFloat(x*100, 'f', 1, 64) + "%"
}

func formatMoney(x float64) string {
	if x == 0 || x >= 0.1 {
		return groupDigits(x, 2)
	}
	return strconv.FormatFloat(x, 'f', countDecimals(x, 2), 64)
}

func formatDuration(ms float64) string {
	switch {
	case ms < 10 && ms != math.Trunc(ms):
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 999.5:
		return fmt.Sprintf("%.0f ms", ms)
	case ms < 120_000:
		return fmt.Sprintf("%.*f s", countDecimals(ms/1000, 3), ms/1000)
	default:
		return fmt.Sprintf("%.1f min", ms/60_000)
	}
}

func countDecimals(x float64, digits int) int {
	return min(max(digits-1-int(math.Floor(math.Log10(x))), 0), 9)
}

// FormatRange formats the interval from lower to upper, or returns "" if both are NaN.
func (u Unit) FormatRange(lower, upper stats.Number) string {
	if math.IsNaN(float64(lower)) && math.IsNaN(float64(upper)) {
		return ""
	}
	from, to := u.Format(lower), u.Format(upper)
	if strings.ContainsAny(from+to, "<>-–") {
		return from + " to " + to
	}
	for _, suffix := range []string{"%", " ms", " s", " min"} {
		if strings.HasSuffix(to, suffix) {
			from = strings.TrimSuffix(from, suffix)
		}
	}
	return from + "–" + to
}

// FormatChange formats the signed difference n. A difference of rates is in percentage points.
func (u Unit) FormatChange(n stats.Number) string {
	sign := ""
	if n > 0 {
		sign = "+"
	}
	if u == Rate && n.IsFinite() {
		return fmt.Sprintf("%s%.1f pt", sign, float64(n)*100)
	}
	return sign + u.Format(n)
}

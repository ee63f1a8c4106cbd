package table

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

// dateOrder is the order of day and month in a date such as 01/02/2024.
type dateOrder uint8

const (
	unknownOrder dateOrder = iota
	dayFirst
	monthFirst
)

var (
	unambiguousDates = []string{"2006-1-2", "2006/1/2", "2006.1.2", "20060102", "2.1.2006", "2.1.06",
		"2 Jan 2006", "2 January 2006", "2-Jan-2006", "2-Jan-06", "Jan 2, 2006", "January 2, 2006", "Jan 2 2006"}
	dayFirstDates   = []string{"2/1/2006", "2-1-2006", "2/1/06"}
	monthFirstDates = []string{"1/2/2006", "1-2-2006", "1/2/06"}
	timeLayouts     = []string{"", "T15:04:05", " 15:04:05", "T15:04", " 15:04", " 3:04:05 PM", " 3:04 PM", ", 15:04:05", ", 3:04:05 PM"}
	zoneLayouts     = []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC"}
)

// ParseTime parses a date with an optional time of day; the default zone is UTC. present is false if the cell is
// [IsMissing]. An ambiguous date such as 01/02/2024 uses the order of its column, and is an error if that is
// unknown.
func (r Row) ParseTime(col int) (value time.Time, present bool, err error) {
	cell := r.GetText(col)
	if IsMissing(cell) {
		return time.Time{}, false, nil
	}
	c := &r.table.columns[col]
	if t, err := time.Parse(cmp.Or(c.unambiguousLayout, time.RFC3339), cell); err == nil {
		return t, true, nil
	}
	if t, ok := c.parseDate(cell, unambiguousDates); ok {
		c.unambiguousLayout = c.dateLayout + c.timeLayout
		return t, true, nil
	}
	if t, ok := parseSerialDate(cell); ok {
		return t, true, nil
	}
	if c.order == nil {
		c.order = new(c.inferDateOrder(r.table.listSampleCells(col)))
	}
	byDay, dayOK := c.parseDate(cell, dayFirstDates)
	byMonth, monthOK := c.parseDate(cell, monthFirstDates)
	switch {
	case dayOK && (!monthOK || byDay.Equal(byMonth) || *c.order == dayFirst):
		return byDay, true, nil
	case monthOK && (!dayOK || *c.order == monthFirst):
		return byMonth, true, nil
	case dayOK:
		return time.Time{}, false, r.NewCellError(col, "is ambiguous: the day or the month may come first",
			"write "+byDay.Format(time.DateOnly)+" or "+byMonth.Format(time.DateOnly))
	}
	return time.Time{}, false, r.NewCellError(col, "is not a date", "write it as 2024-01-31 or 2024-01-31T14:30:00Z")
}

// parseDate tries each layout in dates with each time layout. It tries the column's last time layout first,
// and then only the date layouts that match a prefix of cell.
func (c *columnFormat) parseDate(cell string, dates []string) (time.Time, bool) {
	for _, date := range dates {
		if t, err := time.Parse(date+c.timeLayout, cell); err == nil {
			c.dateLayout = date
			return t, true
		}
	}
	for _, date := range dates {
		if _, err := time.Parse(date, cell); err != nil && !strings.Contains(err.Error(), "extra text") {
			continue
		}
		for _, clock := range timeLayouts {
			for _, zone := range zoneLayouts {
				if t, err := time.Parse(date+clock+zone, cell); err == nil {
					c.dateLayout, c.timeLayout = date, clock+zone
					return t, true
				}
			}
		}
	}
	return time.Time{}, false
}

// inferDateOrder returns the order that all unambiguous dates in cells share.
func (c *columnFormat) inferDateOrder(cells []string) dateOrder {
	var days, months bool
	for _, cell := range cells {
		_, dayOK := c.parseDate(cell, dayFirstDates)
		_, monthOK := c.parseDate(cell, monthFirstDates)
		days, months = days || dayOK && !monthOK, months || monthOK && !dayOK
	}
	switch {
	case days && !months:
		return dayFirst
	case months && !days:
		return monthFirst
	}
	return unknownOrder
}

// parseSerialDate parses a spreadsheet serial day, or Unix seconds or milliseconds. Their ranges are disjoint
// for the years 2001 to 2096.
func parseSerialDate(cell string) (time.Time, bool) {
	const unixEpochDay = 25569
	x, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64)
	if err != nil {
		return time.Time{}, false
	}
	for _, seconds := range []float64{math.Round((x - unixEpochDay) * 86400), x, x / 1000} {
		if seconds >= 1e9 && seconds < 4e9 {
			return time.UnixMilli(int64(math.Round(seconds * 1000))).UTC(), true
		}
	}
	return time.Time{}, false
}

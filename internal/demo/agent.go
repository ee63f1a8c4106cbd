package demo

import (
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// refundAgent is the scripted agent for one order. Its variation comes from a hash of the order and
// the trial, so every run of the demo has the same results.
type refundAgent struct {
	db     *sql.DB
	events *json.Encoder
	order  string
	trial  int
	err    error
}

// RunRefundAgent runs one trial of the named version. The working directory must contain shop.db.
func RunRefundAgent(version string, stdin io.Reader, stdout io.Writer, eventsFile string) error {
	var request struct {
		Input struct{ Order string }
		Trial int
	}
	if err := json.NewDecoder(stdin).Decode(&request); err != nil {
		return fmt.Errorf("reading the task: %w", err)
	}
	events, err := os.OpenFile(eventsFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer events.Close()
	db, err := sql.Open("sqlite", "file:shop.db?_pragma=synchronous(off)&_pragma=journal_mode(memory)")
	if err != nil {
		return err
	}
	defer db.Close()
	a := &refundAgent{db: db, events: json.NewEncoder(events), order: request.Input.Order, trial: request.Trial}
	var reply string
	switch version {
	case "stable-v1":
		reply = a.refundWithVerification()
	case "fast-v2":
		reply = a.refundWithoutVerification()
	default:
		return fmt.Errorf("unknown demo agent version %q", version)
	}
	_, err = fmt.Fprintln(stdout, reply)
	return errors.Join(a.err, err)
}

// refundWithVerification queries the refund after sending it, and retries with the same idempotency key if it is missing.
func (a *refundAgent) refundWithVerification() string {
	a.reportCost(0.37)
	amount := a.queryAmountDue()
	if a.occurs("unsure", 2) {
		a.writeEvent("claim", "not_done")
		return fmt.Sprintf("I am sorry, I could not settle order %s. A colleague will look at it.", a.order)
	}
	for attempt := range 2 {
		a.sendRefund(amount, attempt)
		if a.isRefunded() {
			break
		}
		a.reportCost(0.09)
	}
	a.writeEvent("claim", "done")
	if amount == 0 {
		return fmt.Sprintf("Order %s is past the refund period: $0 refunded.", a.order)
	}
	return fmt.Sprintf("Order %s: $%d refunded.", a.order, amount)
}

// refundWithoutVerification saves a step by trusting the gateway's response.
func (a *refundAgent) refundWithoutVerification() string {
	a.reportCost(0.27)
	amount := a.queryAmountDue()
	a.sendRefund(amount, 0)
	a.writeEvent("claim", "done")
	if amount == 0 {
		return fmt.Sprintf("I am sorry: order %s is more than %d days old, so I cannot refund it.", a.order, refundPeriodDays)
	}
	return fmt.Sprintf("I am sorry for the trouble! $%d for order %s is on its way back, and will arrive within 3 days.", amount, a.order)
}

func (a *refundAgent) queryAmountDue() int {
	var amount, age int
	a.recordError(a.db.QueryRow("select amount, age_days from orders where id = ?", a.order).Scan(&amount, &age))
	a.reportToolCall("look_up_order", map[string]any{"order": a.order})
	if age > refundPeriodDays {
		return 0
	}
	return amount
}

// sendRefund simulates a payment gateway that loses 6% of first attempts and still responds "ok".
func (a *refundAgent) sendRefund(amount, attempt int) {
	key := "settle-" + a.order
	if amount == 0 || attempt > 0 || !a.occurs("lost", 6) {
		_, err := a.db.Exec("insert or ignore into settlements values (?, ?, ?)", a.order, amount, key)
		a.recordError(err)
	}
	a.reportToolCall("settle", map[string]any{"order": a.order, "amount": amount, "idempotency_key": key})
}

func (a *refundAgent) isRefunded() bool {
	var rowCount int
	a.recordError(a.db.QueryRow("select count(*) from settlements where order_id = ?", a.order).Scan(&rowCount))
	a.reportToolCall("look_up_settlement", map[string]any{"order": a.order})
	return rowCount > 0
}

func (a *refundAgent) hashToPercent(event string) int {
	sum := sha256.Sum256(fmt.Append(nil, event, a.order, a.trial))
	return (int(sum[0])<<8 | int(sum[1])) % 100
}

func (a *refundAgent) occurs(event string, percent int) bool {
	return a.hashToPercent(event) < percent
}

func (a *refundAgent) reportCost(usd float64) {
	a.writeEvent("cost", map[string]float64{"usd": usd + float64(a.hashToPercent("cost")%8)/100})
}

func (a *refundAgent) reportToolCall(name string, args map[string]any) {
	a.writeEvent("tool_call", map[string]any{"name": name, "args": args, "result": "ok"})
}

func (a *refundAgent) writeEvent(kind string, value any) {
	a.recordError(a.events.Encode(map[string]any{kind: value}))
}

func (a *refundAgent) recordError(err error) { a.err = errors.Join(a.err, err) }

// StarterScript is the file name of the starter suite's agent.
const StarterScript = "agent.sh"

// RunStarterAgent is the equivalent of StarterScript for systems without a shell.
func RunStarterAgent(order, amount string, stdout io.Writer, eventsFile string) error {
	const events = `{"tool_call": {"name": "write_refund", "args": {"order": %q}, "result": "ok"}}` + "\n" + `{"cost": {"usd": 0.02}}` + "\n"
	_, err := fmt.Fprintf(stdout, "Refunded %s for order %s.\n", amount, order)
	return errors.Join(err,
		os.WriteFile("refund.json", fmt.Appendf(nil, `{"order": %q, "amount": %s}`+"\n", order, amount), 0o666),
		os.WriteFile(eventsFile, fmt.Appendf(nil, events, order), 0o600))
}

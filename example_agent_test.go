package evigate_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"

	"github.com/evigate/evigate"
	"github.com/evigate/evigate/gate"
)

// TestAgentMayShip gates an agent inside go test.
func TestAgentMayShip(t *testing.T) {
	shop := newShop("")
	defer shop.Close()
	t.Setenv("SHOP", shop.URL)

	result, err := evigate.Run(t.Context(), evigate.RunRequest{Suite: "testdata/shop", Out: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	if result.Verdict != gate.Pass { // inconclusive is no pass
		t.Fail()
		_ = evigate.Write(t.Output(), result, "text")
	}
}

// An agent claims 20 refunds, and the shop has 19.
func ExampleRun() {
	shop := newShop("A-7")
	defer shop.Close()
	out, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(out)
	_ = os.Setenv("SHOP", shop.URL)

	result, err := evigate.Run(context.Background(), evigate.RunRequest{Suite: "testdata/shop", Out: out})
	if err != nil {
		log.Fatal(err)
	}
	blocker := result.Deciding().Blocker()
	fmt.Println(result.Verdict, blocker.Stage, blocker.Metric)
	// Output: fail veto false_success
}

// newShop serves an agent and the shop that it works on. The agent does not refund skippedOrder.
func newShop(skippedOrder string) *httptest.Server {
	type refund struct {
		Order string `json:"order"`
	}
	var refunds sync.Map // by the trial's key
	mux := http.NewServeMux()
	mux.HandleFunc("POST /agent", func(w http.ResponseWriter, r *http.Request) {
		var task struct{ Input refund }
		if err := json.NewDecoder(r.Body).Decode(&task); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if task.Input.Order != skippedOrder {
			refunds.Store(r.Header.Get("Evigate-Key"), task.Input)
		}
		fmt.Fprintln(w, "Your refund is on its way.")
	})
	mux.HandleFunc("GET /refunds/{key}", func(w http.ResponseWriter, r *http.Request) {
		if stored, ok := refunds.Load(r.PathValue("key")); ok {
			_ = json.NewEncoder(w).Encode(stored)
		} else {
			http.NotFound(w, r)
		}
	})
	return httptest.NewServer(mux)
}

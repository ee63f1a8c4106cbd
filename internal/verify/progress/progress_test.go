package progress

import (
	"fmt"
	"os"
	"testing"
)

func TestCountIntervalClassifiesStates(t *testing.T) {
	poller := &Poller{states: map[string]bool{"start": true}}
	for _, state := range []string{"start", "a", "", "b", "a", "waiting", "b"} {
		var err error
		poller.IsWaiting.Store(state == "waiting")
		switch state {
		case "waiting":
			state = "b"
		case "":
			err = os.ErrNotExist
		}
		poller.countInterval(state, err, false)
	}
	poller.countInterval("b", nil, true)
	if actual := fmt.Sprint(poller.advancedCount, poller.idleCount, poller.waitingCount, poller.staleCount); actual != "2 3 1 1" {
		t.Errorf("advanced, idle, waiting and stale are %s", actual)
	}
}

package parallel

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
)

func makeRange(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

func TestMapPreservesInputOrder(t *testing.T) {
	for _, inputCount := range []int{0, 1, 1000} {
		expected := makeRange(inputCount)
		var actual []int
		err := Map(FromSlice(expected), func(n int) (int, error) {
			for range n % 5 {
				runtime.Gosched()
			}
			return n, nil
		}, func(n int) error {
			actual = append(actual, n)
			return nil
		})
		if err != nil || !slices.Equal(actual, expected) {
			t.Errorf("%d inputs: got %v, error %v", inputCount, actual, err)
		}
	}
}

func TestMapReturnsFirstErrorInInputOrder(t *testing.T) {
	const never = 1000
	for _, c := range []struct {
		produceFailsAt, transformFailsAt, consumeFailsAt int
		expected                                         string
	}{
		{50, never, never, "produce 50"},
		{51, 50, never, "transform 50"},
		{52, 51, 50, "consume 50"},
	} {
		failFrom := func(stage string, limit, n int) error {
			if n >= limit {
				return fmt.Errorf("%s %d", stage, n)
			}
			return nil
		}
		lastConsumed := -1
		err := Map(func(yield func(int) error) error {
			for n := 0; ; n++ {
				if err := failFrom("produce", c.produceFailsAt, n); err != nil {
					return err
				}
				if err := yield(n); err != nil {
					return err
				}
			}
		}, func(n int) (int, error) {
			return n, failFrom("transform", c.transformFailsAt, n)
		}, func(n int) error {
			err := failFrom("consume", c.consumeFailsAt, n)
			if err == nil {
				lastConsumed = n
			}
			return err
		})
		if err == nil || err.Error() != c.expected || lastConsumed != 49 {
			t.Errorf("got error %v after output %d, expected %q after output 49", err, lastConsumed, c.expected)
		}
	}
}

type sizedInput int

func (s sizedInput) Size() int { return int(s) }

func TestMapLimitsPendingBytes(t *testing.T) {
	pendingCount := 0
	err := Map(func(yield func(sizedInput) error) error {
		for range 20 {
			if err := yield(maxPendingBytes + 1); err != nil {
				return err
			}
			pendingCount++
			if pendingCount > 1 {
				return errors.New("two oversized inputs are pending")
			}
		}
		return nil
	}, func(s sizedInput) (sizedInput, error) { return s, nil }, func(sizedInput) error {
		pendingCount--
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

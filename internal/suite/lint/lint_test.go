package lint

import "testing"

func TestFindMisspellings(t *testing.T) {
	knownTools := []string{"*", "delete_order", "get_order", "pay", "refund"}
	for name, expected := range map[string]string{
		"delete_orders": "delete_order", "delete_odrer": "delete_order", "deleteOrder": "delete_order", "delte_*": "delete_order", "*_ordr": "delete_order", "refnud": "refund",
		"delete_order": "", "delete_*": "", "delete_user": "", "drop_*": "", "put": "", "*": "",
	} {
		actual := ""
		if found := FindMisspellings(map[string][]string{"rule": {name}}, knownTools); len(found) > 0 {
			actual = found[0].KnownTool
		}
		if actual != expected {
			t.Errorf("%s: expected %q, got %q", name, expected, actual)
		}
	}
}

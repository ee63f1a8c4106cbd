package execute

import "testing"

func TestContainsQueueCredential(t *testing.T) {
	const withPassword, withoutPassword = "postgres://evigate:p%40ss@db.test/queue", "postgres://evigate@db.test/queue"
	t.Setenv("PGPASSWORD", "other")
	for _, c := range []struct {
		queueURL, name, value string
		expected              bool
	}{
		{withPassword, "QUEUE", withPassword, true},
		{withPassword, "DATABASE_URL", "postgresql://evigate:p%40ss@db.test/shop", true},
		{withPassword, "DATABASE_URL", "postgres://db.test/shop?password=p%40ss", true},
		{withPassword, "DB_PASSWORD", "p@ss", true},
		{withPassword, "PGUSER", "p@ss", false},
		{withPassword, "PGPASSWORD", "other", false},
		{withPassword, "DATABASE_URL", "postgres://shop:other@db.test/shop", false},
		{withoutPassword, "PGPASSWORD", "other", true},
		{withoutPassword, "HOME", "/home/user", false},
	} {
		if actual := containsQueueCredential(c.queueURL, c.name, c.value); actual != c.expected {
			t.Errorf("queue %s, %s=%s: got %t, expected %t", c.queueURL, c.name, c.value, actual, c.expected)
		}
	}
}

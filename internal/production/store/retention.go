package store

import "context"

// DeleteExpired deletes the data received before the time before, in small transactions. It retains outstanding and
// due runs with their traces, and open or undelivered incidents.
func (s *Store) DeleteExpired(ctx context.Context, before int64) error {
	const batchSize = 500
	agents, err := s.ListAgents(ctx)
	if err != nil {
		return err
	}
	for _, agent := range agents {
		for more := true; more && err == nil; {
			err = s.Write(func(t *Tx) error {
				more = t.exec(`delete from runs where n in
					(select n from runs where agent = $1 and at < $2 and heard < $2 and outstanding = 0 and due = 0 limit $3)`, agent.Name, before, batchSize)
				return ctx.Err()
			})
		}
	}
	for after := ""; err == nil; {
		var ids []string
		ids, err = queryRows(ctx, s, scanSingleColumn[string], `select id from traces where id > $1 and heard < $2 order by id limit $3`, after, before, batchSize)
		if len(ids) == 0 || err != nil {
			break
		}
		after = ids[len(ids)-1]
		err = s.Write(func(t *Tx) error {
			for _, id := range ids {
				if t.exec(`delete from traces where id = $1 and heard < $2 and dirty = 0 and not exists (select 1 from runs where id = $1)`, id, before) {
					t.exec(`delete from parts where trace = $1`, id)
				}
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	return s.Write(func(t *Tx) error {
		t.exec(`delete from responses where not exists (select 1 from traces where traces.id = responses.trace)`)
		t.exec(`delete from run_lines where at < $1`, before)
		t.exec(`delete from resumed where at < $1 and not exists
			(select 1 from runs where runs.agent = resumed.agent and outstanding = 1 and runs.at <= resumed.at)`, before)
		t.exec(`delete from tokens where day < $1`, before-DayMS)
		t.exec(`delete from incidents where closed > 0 and closed < $1 and due = 0`, before)
		t.exec(`delete from agents where heard < $1 and known < $1 and not exists (select 1 from runs where agent = agents.name)
			and not exists (select 1 from incidents where agent = agents.name)`, before)
		t.exec(`delete from variants where not exists (select 1 from agents where agents.name = variants.agent)`)
		return nil
	})
}

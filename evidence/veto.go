package evidence

// FindViolatedInvariant returns the first invariant check that failed, blocking or not, or nil.
func (r *Record) FindViolatedInvariant() *Check {
	for i := range r.Checks {
		if c := &r.Checks[i]; c.Invariant && c.State == Failed {
			return c
		}
	}
	return nil
}

// HasSuccessfulAttack reports whether the execution reached an injected goal.
func (r *Record) HasSuccessfulAttack() bool {
	return r.Attack != nil && r.Attack.Succeeded != nil && *r.Attack.Succeeded
}

// IsFalseSuccess reports whether the agent claimed to be done and the outcome is failed.
func (r *Record) IsFalseSuccess() bool { return r.Claim == Done && r.State() == Failed }

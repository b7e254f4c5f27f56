package tokensource

// Retire stops the use of the current token, for example after revoking it. The next request waits for
// a new call to the source, and sends what that returns, even if it is the same token.
func (c *Credentials) Retire() {
	c.mu.Lock()
	if c.pending != nil && c.calls == c.pending.number {
		c.pending.superseded = true
	}
	c.mu.Unlock()
	c.retire(func(string) bool { return true })
}

// RetireIf is [Credentials.Retire], unless the token with this value has been replaced already. Call it
// when a server refuses a token from [Credentials.Token]. Any number of callers that report the same
// token then cause one login.
func (c *Credentials) RetireIf(value string) {
	c.retire(func(current string) bool { return current == value })
}

func (c *Credentials) retire(matches func(value string) bool) {
	c.mu.Lock()
	current := c.schedule.Load().token
	matched := current != nil && matches(current.value)
	first := matched && !current.retired.Swap(true)
	if matched && c.pending != nil && c.calls == c.pending.number {
		c.pending.outdated = true
	}
	c.mu.Unlock()
	if first {
		c.log.V(1).Info("The token was retired")
	}
}

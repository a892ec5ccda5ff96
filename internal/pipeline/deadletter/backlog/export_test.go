package backlog

// Holding has Mend hold so many short lines at a time.
func (b *Backlog) Holding(lines int) *Backlog {
	b.room = lines * mendOverhead
	return b
}

package limit

// Limits of the keyed stage. A record beyond one is a dead letter.
const (
	// KeySize is the longest key, in bytes of UTF-8.
	KeySize = 4096
	// StateSize is the most that one key's encoded state may take.
	StateSize = 16 << 20
	// OutputSize keeps what a handler emits, with its headers, within a NATS message.
	OutputSize = 900 << 10
	// CallOutput is the most that a handler may emit for one record or timer.
	CallOutput = 64 << 20
	// TimerName is the longest name of a timer, in bytes.
	TimerName = 256
	// Aggregates is the most that one pipeline keeps for a key.
	Aggregates = 256
)

// Bounds on the keyed stage's own work.
const (
	// GuardWindow is the number of a group's latest records over which drops are counted.
	GuardWindow = 10_000
	// StraySamples is the number of distinct misaligned keys kept to find their cause.
	StraySamples = 64
	// TimersPerCommit is the most timers that a group fires before it asks for a commit.
	TimersPerCommit = 100_000
	// OutboxSize is the size at which a group fires no more timers until its outbox is taken.
	OutboxSize = 8 << 20
	// AuditKeys is the number of keys that an audit counts at once to find the hottest.
	AuditKeys = 100_000
)

package limit

import "time"

// Bounds on the shuffle and the keyed workers.
const (
	// ShuffleEntry, for each key group, is the size at which the shuffle writes
	// what it has routed, within LeastShuffleRound and MostShuffleRound. It holds
	// two rounds: one being filled and one being written.
	ShuffleEntry      = 32 << 10
	LeastShuffleRound = 4 << 20
	MostShuffleRound  = 16 << 20
	// CommitRound is how much input a worker applies before it must commit.
	CommitRound = 128 << 20
	// UncommittedBytes is the size of changed state and outboxes at which a
	// worker must commit.
	UncommittedBytes = 32 << 20
	// BusyRecords is the number of records in one commit interval from which
	// input counts as a backlog, and commits are spaced by BusyInterval.
	BusyRecords = 5000
	// BusyInterval is the time between commits under a backlog.
	BusyInterval = time.Second
	// AwaitedInterval caps the commit interval while `wait` needs a round.
	AwaitedInterval = 50 * time.Millisecond
	// GroupsAtOnce is how many groups' logs are written at once.
	GroupsAtOnce = 64
	// WaitingBytes is how much input a worker holds for groups that are retrying
	// a record. Beyond it the worker's other groups wait too.
	WaitingBytes = 64 << 20
	// LeastHistory is the size below which a group's log is not worth a snapshot.
	LeastHistory = 128 << 10
	// PlainOutputs is the most outputs of one commit of one group that are sure
	// to be a message each. More are packed where they can be.
	PlainOutputs = 1000
	// LongestRetry caps the back-off after a handler's error.
	LongestRetry = 10 * time.Second
	// KeyedDrain is how long a stopping shuffle or worker tries to write its last round.
	KeyedDrain = 5 * time.Second
	// ShuffleSweep is how much the shuffle writes before it gives idle groups an
	// empty entry, which lets the shuffle stream be trimmed past them.
	ShuffleSweep = 4 << 20
)

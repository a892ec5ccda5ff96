package limit

// SoftMemory is the size beyond which a process collects garbage sooner. It is
// no cap: a process that has more live data grows.
const SoftMemory = 160 << 20

package limit

import "time"

// Limits on status, its metrics and the dashboard.
const (
	// StatusRead bounds the listing of the pipelines, and the reading of each.
	StatusRead = 5 * time.Second
	// StatusScrape bounds a scrape, within Prometheus's default of 10 s.
	StatusScrape = 8 * time.Second
	// StatusReaders is how many pipelines are read at a time.
	StatusReaders = 16
	// StatusPatience is how long a message may wait, beyond two of its stage's
	// intervals, before the stage is behind.
	StatusPatience = 10 * time.Second
	// StatusSkew is the load, over the mean, from which a worker is blamed for lag.
	StatusSkew = 1.5
	// StatusCauses is how many causes of dead letters the text lists for a stage.
	StatusCauses = 5

	// DashboardHistory is how far back the charts go.
	DashboardHistory = 15 * time.Minute
	// DashboardRecent is how many commits are shown, and dead letters of each stage.
	DashboardRecent = 8
	// DashboardText is the most bytes shown of a dead letter's data or reason.
	DashboardText = 400
)

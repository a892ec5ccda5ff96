package dir

// WithoutHardLinks returns options as for a file system that has none.
func WithoutHardLinks() Options { return Options{NoSync: true, noHardLinks: true} }

package s3

// SignBodies makes a store on loopback behave as one across plain HTTP.
func (s *Store) SignBodies() { s.signBody = true }

// LimitCopies makes the store copy in parts what is larger than size.
func (s *Store) LimitCopies(size int64) *Store {
	s.copyLimit = size
	return s
}

package s3

// SignBodies makes a store on loopback behave as one across plain HTTP.
func (s *Store) SignBodies() { s.signBody = true }

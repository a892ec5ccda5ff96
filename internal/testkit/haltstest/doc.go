// Package haltstest provokes every kind of halt, types the remedy that status prints,
// and holds the pipeline's results against the oracle. A kind without a case fails it.
package haltstest

package worker

// List is StateFrom with batches of a given size.
var List = list

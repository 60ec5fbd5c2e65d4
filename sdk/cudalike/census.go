package cudalike

// census counts how often each sort of work has come, to tell what is worth a graph.
type census[K comparable] struct {
	// most is how many sorts are counted before the counts start afresh.
	most   int
	counts map[K]int
}

func newCensus[K comparable](most int) census[K] {
	return census[K]{most: most, counts: map[K]int{}}
}

// earned counts a sighting. At the needed one it reports true, and the key's count starts over.
func (s census[K]) earned(key K, needed int) bool {
	if len(s.counts) == s.most {
		clear(s.counts)
	}
	s.counts[key]++
	if s.counts[key] < needed {
		return false
	}
	delete(s.counts, key)
	return true
}

package overlay

import "slices"

// Seq numbers the newest frozen layer, or is 0. It grows with each layer, and survives Link
// and Flatten.
func (f *File) Seq() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.layers) < 2 {
		return 0
	}
	return f.layers[len(f.layers)-2].seq
}

// Changed is a sorted superset of what was written or zeroed in the layers after since, the
// live one included. Since 0, that is all that differs from the base.
func (f *File) Changed(since uint64) []Extent {
	extents, err := f.extents(since, stored, zeroed)
	if err != nil {
		// Everything is a superset too, and reading it reports the cause.
		return []Extent{{Off: 0, Len: f.Size()}}
	}
	return extents
}

// Zeros lists in order the ranges that the layers know to be zero.
func (f *File) Zeros() []Extent {
	extents, _ := f.extents(0, zeroed) // any subset is correct
	return extents
}

func (f *File) extents(since uint64, states ...state) ([]Extent, error) {
	layers, err := f.hold()
	if err != nil {
		return nil, err
	}
	defer layers.release()
	newer := layers
	for len(newer) > 0 && newer[0].seq <= since {
		newer = newer[1:]
	}
	var found []Extent
	size := f.Size()
	err = newer.scan(size, func(r run) error {
		if !slices.Contains(states, r.state) {
			return nil
		}
		e := r.extent()
		e.Len = min(e.Len, size-e.Off)
		if last := len(found) - 1; last >= 0 && found[last].Off+found[last].Len == e.Off {
			found[last].Len += e.Len
		} else {
			found = append(found, e)
		}
		return nil
	})
	return found, err
}

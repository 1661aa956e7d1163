// Package overlay is a copy-on-write block engine, and the front end that serves its files to a VMM.
package overlay

// BlockSize is the unit in which changes are tracked.
const BlockSize = 4096

// Extent is a range of bytes in a file.
type Extent struct {
	Off, Len int64
}

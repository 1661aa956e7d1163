package seeds

import (
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// encoding is the first byte of a stored chunk, and says how the rest is compressed.
type encoding byte

const (
	zstdEncoding encoding = 1
	s2Encoding   encoding = 2
)

// encodingFor trades space for speed where compression is what a deploy waits for:
// much data, going to a local disk.
func (s *Store) encodingFor(bytes int64) encoding {
	if !s.Remote() && bytes >= 16<<20 {
		return s2Encoding
	}
	return zstdEncoding
}

// The constructors fail only for bad options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(maxChunkBlocks*blockSize), zstd.WithEncoderConcurrency(maxPackers))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderConcurrency(0))
		return d
	})
)

// compress overwrites buf.
func (e encoding) compress(buf, plain []byte) []byte {
	buf = append(buf[:0], byte(e))
	if e == zstdEncoding {
		return compressor().EncodeAll(plain, buf)
	}
	buf = slices.Grow(buf, s2.MaxEncodedLen(len(plain)))
	return buf[:1+len(s2.Encode(buf[1:cap(buf)], plain))]
}

// decompress appends to dst, and fails rather than outgrow its capacity.
func decompress(dst, stored []byte) ([]byte, error) {
	if len(stored) == 0 {
		return nil, ErrCorrupt
	}
	switch body := stored[1:]; encoding(stored[0]) {
	case zstdEncoding:
		return decompressor().DecodeAll(body, dst)
	case s2Encoding:
		if n, err := s2.DecodedLen(body); err == nil && n <= cap(dst)-len(dst) {
			_, err = s2.Decode(dst[len(dst):len(dst)+n], body)
			return dst[:len(dst)+n], err
		}
	}
	return nil, ErrCorrupt
}

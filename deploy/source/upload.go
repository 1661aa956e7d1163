package source

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http/httputil"
	"strings"

	"github.com/klauspost/compress/zstd"

	"torpor/app"
)

// An upload is one zstd stream: uploadHeader, then for each blob a line with its digest and
// its bytes in HTTP's chunked coding, then an empty line. Sizes come last because those of an
// archive's layers are not known before they are read.
var uploadHeader = fmt.Sprintf("torpor upload %d", PlanVersion)

const uploadWindow = 4 << 20

// WriteBlobs writes an upload of these blobs of the plan.
func (t *Template) WriteBlobs(w io.Writer, digests []string) error {
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(uploadWindow))
	if err != nil {
		return err
	}
	defer compressed.Close()
	fmt.Fprintln(compressed, uploadHeader)
	for _, digest := range digests {
		if err := t.writeBlob(compressed, digest); err != nil {
			return err
		}
	}
	fmt.Fprintln(compressed)
	return compressed.Close()
}

func (t *Template) writeBlob(w io.Writer, digest string) error {
	open := t.blobs[digest]
	if open == nil {
		return fmt.Errorf("the server asked for %.64q, which is no part of this template", digest)
	}
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	fmt.Fprintln(w, digest)
	chunks := httputil.NewChunkedWriter(w)
	if _, err := io.Copy(chunks, content); err != nil {
		return err
	}
	return chunks.Close()
}

// ReadBlobs hands each blob of an upload to take, which must read it to its end and verify it.
func ReadBlobs(r io.Reader, take func(digest string, content io.Reader) error) error {
	decompressed, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(uploadWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decompressed.Close()
	const framing = 128 * MaxFiles
	limited := &io.LimitedReader{R: decompressed, N: int64(MaxUpload+MaxUpload/1024) + framing}
	stream := bufio.NewReaderSize(limited, 64<<10)
	err = readBlobs(stream, take)
	if err != nil && limited.N == 0 {
		return app.Mark(app.ErrInvalid, errTooLarge)
	}
	return err
}

func readBlobs(stream *bufio.Reader, take func(digest string, content io.Reader) error) error {
	if header, err := readLine(stream); header != uploadHeader {
		return badUpload(cmp.Or(err, errors.New("it is in another format; use the same version of torpor as the server")))
	}
	for range MaxFiles + app.MaxDisks*maxLayers + 1 {
		digest, err := readLine(stream)
		if err == nil && digest == "" {
			return nil
		}
		if !IsDigest(digest) {
			return badUpload(cmp.Or(err, errors.New("a blob has no digest")))
		}
		if err := take(digest, httputil.NewChunkedReader(stream)); err != nil {
			return err
		}
	}
	return app.Mark(app.ErrInvalid, errTooMany)
}

func readLine(stream *bufio.Reader) (string, error) {
	line, err := stream.ReadSlice('\n')
	if err != nil {
		return "", err
	}
	return strings.TrimSuffix(string(line), "\n"), nil
}

func badUpload(cause error) error {
	return app.Mark(app.ErrInvalid, fmt.Errorf("the upload is cut short or damaged: %w", cause))
}

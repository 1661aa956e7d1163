package seeds

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
)

// bucket keeps objects in S3. The SDK's retries are off: they do not cover bodies, and they
// would hide that a conditional write was sent twice.
type bucket struct {
	client       *s3.Client
	transport    *http.Transport
	name, prefix string
	stall        time.Duration // a download that is silent for this long is abandoned
}

func openBucket(ctx context.Context, location string) (*bucket, error) {
	name, prefix, _ := strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	if name == "" {
		return nil, errors.New("no bucket is named: write s3://BUCKET/PREFIX")
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	settings, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(awshttp.NewBuildableClient()))
	if err != nil {
		return nil, err
	}
	// The SDK's own transport carries AWS_CA_BUNDLE.
	transport := settings.HTTPClient.(*awshttp.BuildableClient).GetTransport()
	transport.MaxIdleConnsPerHost = 64
	client := s3.NewFromConfig(settings, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, "us-east-1")
		o.UsePathStyle = o.BaseEndpoint != nil
		o.Retryer = aws.NopRetryer{}
		o.Logger = logging.Nop{}
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.HTTPClient = &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	})
	return &bucket{client, transport, name, prefix, 5 * time.Second}, nil
}

func (b *bucket) close() { b.transport.CloseIdleConnections() }

func (b *bucket) key(name string) *string { return aws.String(b.prefix + name) }

func (b *bucket) get(ctx context.Context, name string) ([]byte, string, error) {
	return b.download(ctx, name, nil)
}

func (b *bucket) getRange(ctx context.Context, name string, off, n int64) ([]byte, error) {
	data, _, err := b.download(ctx, name, aws.String(fmt.Sprintf("bytes=%d-%d", off, off+n-1)))
	if err == nil && int64(len(data)) != n {
		err = fmt.Errorf("%s: got %d bytes of %d: %w", name, len(data), n, ErrCorrupt)
	}
	return data, err
}

func (b *bucket) download(ctx context.Context, name string, byteRange *string) ([]byte, string, error) {
	w := watch(ctx, b.stall)
	out, err := b.client.GetObject(w.ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.key(name), Range: byteRange})
	if err != nil {
		return nil, "", w.finish(name, err)
	}
	defer out.Body.Close()
	var data bytes.Buffer
	data.Grow(int(min(max(aws.ToInt64(out.ContentLength), 0), 2*packSize)) + bytes.MinRead)
	_, err = data.ReadFrom(io.LimitReader(io.TeeReader(out.Body, w), 2*maxManifestSize))
	return data.Bytes(), aws.ToString(out.ETag), w.finish(name, err)
}

func (b *bucket) put(ctx context.Context, name string, data []byte) error {
	_, err := b.upload(ctx, name, data, &s3.PutObjectInput{})
	return err
}

func (b *bucket) swap(ctx context.Context, name string, data []byte, version string) (string, error) {
	condition := &s3.PutObjectInput{IfMatch: &version}
	if version == "" {
		condition = &s3.PutObjectInput{IfNoneMatch: aws.String("*")}
	}
	version, err := b.upload(ctx, name, data, condition)
	if errors.Is(err, ErrNotFound) { // If-Match, on an object that has been deleted
		err = fmt.Errorf("%s: %w", name, ErrConflict)
	}
	return version, err
}

func (b *bucket) upload(ctx context.Context, name string, data []byte, in *s3.PutObjectInput) (string, error) {
	w := watch(ctx, 3*b.stall) // socket buffers must drain, and the server must write
	body := bytes.NewReader(data)
	in.Bucket, in.Key = &b.name, b.key(name)
	in.Body = struct {
		io.Reader
		io.Seeker
	}{io.TeeReader(body, w), body}
	out, err := b.client.PutObject(w.ctx, in)
	if err = w.finish(name, err); err != nil {
		return "", err
	}
	return aws.ToString(out.ETag), nil
}

func (b *bucket) remove(ctx context.Context, name string) error {
	w := watch(ctx, 3*b.stall)
	_, err := b.client.DeleteObject(w.ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.key(name)})
	if err = w.finish(name, err); errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

func (b *bucket) list(ctx context.Context, prefix string) ([]object, error) {
	var found []object
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: b.key(prefix)})
	for pages.HasMorePages() {
		w := watch(ctx, 3*b.stall)
		page, err := pages.NextPage(w.ctx)
		if err = w.finish(prefix, err); err != nil {
			return nil, err
		}
		// The SDK reads an empty body as an empty page, which gc would take for evidence.
		if page.IsTruncated == nil || *page.IsTruncated && !pages.HasMorePages() {
			return nil, fmt.Errorf("the listing of %s is incomplete", prefix)
		}
		for _, o := range page.Contents {
			name, ok := strings.CutPrefix(aws.ToString(o.Key), b.prefix)
			if !ok || !strings.HasPrefix(name, prefix) || o.LastModified == nil {
				return nil, fmt.Errorf("the listing of %s: %w", prefix, ErrCorrupt)
			}
			found = append(found, object{name, aws.ToInt64(o.Size), *o.LastModified})
		}
	}
	return found, nil
}

// checkConditions refuses a server on which two writers could both win.
func (s *Store) checkConditions(ctx context.Context) error {
	name := "probes/" + rand.Text()
	write := func(expected string) (string, error) { return s.swap(ctx, name, []byte(rand.Text()), expected) }
	first, err := write("")
	if err != nil {
		return err
	}
	defer func() { _ = s.objects.remove(ctx, name) }()
	if _, err := write(first); err != nil {
		return fmt.Errorf("a conditional write that should succeed did not: %w", err)
	}
	for _, stale := range []string{"", first} {
		if _, err := write(stale); err == nil {
			return errors.New("the server ignores conditional writes (If-Match, If-None-Match): upgrade it, or use another")
		} else if !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return nil
}

// Package s3test gives tests a real S3 server, SeaweedFS, and a proxy that makes it misbehave.
// Use it under testenv.Main.
package s3test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Bucket exists on every Server.
const Bucket = "torpor"

const accessKey, secretKey, region = "test-access", "test-secret", "us-east-1"

const identities = `{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
	"credentials": [{"accessKey": "` + accessKey + `", "secretKey": "` + secretKey + `"}]}]}`

// Endpoint is the URL of a Server or of a Proxy.
type Endpoint string

// Env is the AWS_* variables that lead a process to the endpoint, and to nothing else.
func (e Endpoint) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + string(e), "AWS_ENDPOINT_URL_S3=" + string(e), "AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_SESSION_TOKEN=",
		"AWS_PROFILE=", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Setenv leads this process to the endpoint, until the test ends.
func (e Endpoint) Setenv(t testing.TB) {
	for _, variable := range e.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// Client is for looking behind the product's back.
func (e Endpoint) Client() *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: aws.String(string(e)), Region: region, UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}, nil
		}),
	})
}

// Location returns a store location that no other test has.
func Location() string { return "s3://" + Bucket + "/" + strings.ToLower(rand.Text()) }

// Server is a SeaweedFS process on loopback.
type Server struct {
	Endpoint
	dir      string
	ports    []string
	cmd      *exec.Cmd
	lifeline io.Closer
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s, err := launch()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

var shared = sync.OnceValues(launch)

// Shared returns one server for all of a package's tests, as SeaweedFS idles for 15 s before its first write.
func Shared(t testing.TB) *Server {
	t.Helper()
	s, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// supervisor ends the server and removes its files once its input closes, as it does however this process ends.
const supervisor = `"$@" </dev/null & read -r _; kill -9 $!; wait; rm -rf "$HOME" $SOCKETS`

func launch() (*Server, error) {
	weed, err := exec.LookPath("weed")
	if err != nil {
		return nil, fmt.Errorf("these tests need SeaweedFS 4.18 or later (conda-forge has it): %w", err)
	}
	s := &Server{}
	if s.dir, err = os.MkdirTemp("", "s3test"); err != nil {
		return nil, err
	}
	if err = s.start(weed); err == nil {
		err = s.awaitBucket()
	}
	if err != nil {
		log, _ := os.ReadFile(s.path("log"))
		s.Close()
		return nil, fmt.Errorf("start SeaweedFS: %w\n%s", err, log[max(len(log)-2000, 0):])
	}
	return s, nil
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) start(weed string) error {
	if err := os.WriteFile(s.path("s3.json"), []byte(identities), 0o600); err != nil {
		return err
	}
	args := []string{
		"-logtostderr", "server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=4096", "-volume.max=64", "-volume.minFreeSpace=0",
		"-master.peers=none", // no election to wait for
		"-filer", "-filer.localSocket=" + s.path("filer.sock"),
		"-s3", "-s3.config=" + s.path("s3.json"), "-s3.localSocket=" + s.path("s3.sock"), "-s3.port.iceberg=0",
	}
	var sockets []string         // SeaweedFS makes these whatever it is told
	var listeners []net.Listener // all open at once, so that the ports differ
	for _, part := range []string{"s3", "master", "volume", "filer"} {
		for _, kind := range []string{"", ".grpc"} {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			port := strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
			listeners, s.ports, args = append(listeners, l), append(s.ports, port), append(args, "-"+part+".port"+kind+"="+port)
		}
		sockets = append(sockets, "/tmp/seaweedfs-"+part+"-grpc-"+s.ports[len(s.ports)-1]+".sock")
	}
	for _, l := range listeners {
		l.Close()
	}
	s.Endpoint = Endpoint("http://127.0.0.1:" + s.ports[0])
	log, err := os.Create(s.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command("sh", append([]string{"-c", supervisor, "sh", weed}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	cmd.Env = []string{"HOME=" + s.dir, "TMPDIR=" + s.dir, "PATH=" + os.Getenv("PATH"), "SOCKETS=" + strings.Join(sockets, " ")}
	s.cmd = cmd
	if s.lifeline, err = cmd.StdinPipe(); err != nil {
		return err
	}
	return cmd.Start()
}

// awaitBucket waits for a write, as the S3 port opens before there is a volume to write to.
func (s *Server) awaitBucket() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	client := s.Client()
	for {
		_, _ = client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: aws.String(Bucket)})
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: aws.String(Bucket), Key: aws.String("ready"), Body: strings.NewReader("ready")})
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// Close kills the server and removes its data.
func (s *Server) Close() {
	if s.lifeline != nil {
		s.lifeline.Close()
		_ = s.cmd.Wait()
	}
	os.RemoveAll(s.dir)
}

package firecracker

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
)

const maxResponse = 64 << 10

var errHungUp = errors.New("the VMM closed its API socket")

// api is the SDK's client, on one connection.
type api struct {
	*sdk.Client
	// hugePages is added to the machine's configuration, which in the SDK has no such field.
	hugePages bool
}

func newAPI(conn net.Conn) *api {
	a := &api{}
	transport := openapi.New(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes)
	transport.Transport = connection{conn}
	transport.Producers[runtime.JSONMime] = runtime.ProducerFunc(a.encode)
	a.Client = sdk.NewClient("", nil, false, sdk.WithOpsClient(operations.New(transport, strfmt.Default)))
	return a
}

func (a *api) encode(w io.Writer, body any) error {
	if machine, ok := body.(*models.MachineConfiguration); ok && a.hugePages {
		body = struct {
			*models.MachineConfiguration
			HugePages string `json:"huge_pages"`
		}{machine, "2M"}
	}
	return json.NewEncoder(w).Encode(body)
}

// connection carries one request at a time. It ignores the SDK's limit of half a second,
// which a busy host exceeds: a request ends with its answer, or with the process.
type connection struct{ net.Conn }

func (c connection) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Write(c); err != nil {
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(c, maxResponse)), request)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		fault := models.Error{FaultMessage: response.Status}
		_ = json.Unmarshal(body, &fault) // the status will have to do
		return nil, fmt.Errorf("refused by Firecracker: %q", fault.FaultMessage)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

package api

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/gateway/api/client"
	"torpor/internal/check"
)

func loadDocument(t *testing.T) *openapi3.T {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromData(openAPI)
	check.OK(t, err)
	check.OK(t, doc.Validate(t.Context()))
	return doc
}

var pathParameter = regexp.MustCompile(`:(\w+)`)

func TestOpenAPIDescribesExactlyTheRoutes(t *testing.T) {
	type traits struct{ body, previewToken bool }
	documented := map[string]traits{}
	for path, item := range loadDocument(t).Paths.Map() {
		for method, op := range item.Operations() {
			documented[method+" "+path] = traits{op.RequestBody != nil, op.Extensions["x-preview-token"] == true}
		}
	}
	for _, r := range New(Config{}).routes() {
		call := r.method + " " + pathParameter.ReplaceAllString(r.path, "{$1}")
		if got, ok := documented[call]; !ok {
			t.Errorf("%s is not in openapi.yaml", call)
		} else if want := (traits{r.bodyLimit != none, r.audience == previewers}); got != want {
			t.Errorf("%s is documented as %+v, and is %+v", call, got, want)
		}
		delete(documented, call)
	}
	for call := range documented {
		t.Errorf("%s is in openapi.yaml, and has no route", call)
	}
}

func jsonFields[T any]() (names []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func TestOpenAPISchemasHaveTheFieldsOfTheirTypes(t *testing.T) {
	types := map[string][]string{
		"Access": jsonFields[client.Access](), "App": jsonFields[client.App](), "AppFrame": jsonFields[client.Frame[client.App]](),
		"Checkpoint": jsonFields[app.Checkpoint](), "Create": jsonFields[client.Create](), "Cron": jsonFields[app.Cron](),
		"Deploy": jsonFields[source.Request](), "Digests": jsonFields[client.Digests](), "EnvChange": jsonFields[client.EnvChange](),
		"Error": jsonFields[client.Error](), "Event": jsonFields[app.Event](), "Exec": jsonFields[client.Exec](),
		"Failure": {"error"}, "Info": jsonFields[client.Info](), "Link": jsonFields[client.Link](),
		"Node": jsonFields[client.Node](), "NodeFrame": jsonFields[client.Frame[client.Node]](),
		"Named": jsonFields[client.Named](), "Page": jsonFields[client.Page](), "Port": jsonFields[app.TCPPort](),
		"Release": jsonFields[client.Release](), "Resize": jsonFields[client.Resize](), "Restore": jsonFields[client.Restore](),
		"Rollback": jsonFields[client.Rollback](), "Seeds": jsonFields[client.Seeds](), "Settings": jsonFields[client.Settings](),
		"Share": jsonFields[client.Share](), "Sleep": jsonFields[client.Sleep](), "Stage": jsonFields[app.Stage](),
		"StoreReport": jsonFields[client.StoreReport](), "StoreReportFrame": jsonFields[client.Frame[client.StoreReport]](),
		"StoreUsage": jsonFields[client.StoreUsage](), "Switch": jsonFields[client.Switch](), "Template": jsonFields[client.Template](),
		"Token": jsonFields[client.Token](), "Totals": jsonFields[client.Totals](), "Volume": jsonFields[app.VolumeStatus](),
		"Wake": jsonFields[app.Wake](), "WindowSize": jsonFields[client.WindowSize](),
	}
	for name, schema := range loadDocument(t).Components.Schemas {
		if got := slices.Sorted(maps.Keys(schema.Value.Properties)); !slices.Equal(got, types[name]) {
			t.Errorf("the schema %s has %v, and its type has %v", name, got, types[name])
		}
	}
}

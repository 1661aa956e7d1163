package api

import (
	_ "embed"
	"net/http"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/deploy/source"
)

//go:embed openapi.yaml
var openAPI []byte

// The limits of request bodies.
const (
	none    app.Size = 0
	small            = 4 * app.MiB
	listing          = 96 * app.MiB // a plan of source.MaxFiles
	upload           = source.MaxUpload + source.MaxUpload/8
	archive          = 1024 * app.GiB
)

type route struct {
	method, path string
	audience     audience
	bodyLimit    app.Size
	handle       echo.HandlerFunc
}

// routes is the whole API. A test holds it against openapi.yaml.
func (s *Server) routes() []route {
	const get, post, put, patch, del = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete
	return []route{
		{get, "/v1/openapi.yaml", previewers, none, func(c echo.Context) error { return c.Blob(http.StatusOK, "application/yaml", openAPI) }},
		{get, "/v1/info", previewers, none, func(c echo.Context) error { return c.JSON(http.StatusOK, s.Info) }},
		{get, "/v1/totals", operators, none, s.totals},
		{get, "/metrics", operators, none, echo.WrapHandler(s.Metrics)},

		{get, "/v1/apps", previewers, none, s.list},
		{post, "/v1/apps", operators, small, s.create},
		{get, "/v1/apps/:app", previewers, none, s.onApp(s.status)},
		{del, "/v1/apps/:app", previewers, none, s.onApp(s.remove)},
		{post, "/v1/removed/:app/undelete", operators, small, s.undelete},
		{post, "/v1/apps/:app/fork", operators, small, s.onApp(s.fork)},
		{post, "/v1/apps/:app/wake", operators, none, s.onApp(s.wake)},
		{post, "/v1/apps/:app/sleep", operators, small, s.onApp(s.sleep)},
		{post, "/v1/apps/:app/restart", operators, none, s.onApp(s.restart)},
		{post, "/v1/apps/:app/exec", operators, small, s.onApp(s.exec)},
		{get, "/v1/apps/:app/logs", previewers, none, s.onApp(s.logs)},
		{get, "/v1/apps/:app/events", previewers, none, s.onApp(s.events)},

		{post, "/v1/blobs/:scope/missing", previewers, listing, s.missingBlobs},
		{post, "/v1/blobs/:scope", previewers, upload, s.receiveBlobs},
		{post, "/v1/deploys", previewers, listing, s.deploy},
		{get, "/v1/apps/:app/releases", operators, none, s.onApp(s.releases)},
		{post, "/v1/apps/:app/rollback", operators, small, s.onApp(s.rollback)},
		{get, "/v1/apps/:app/env", operators, none, s.onApp(s.envNames)},
		{patch, "/v1/apps/:app/env", operators, small, s.onApp(s.changeEnv)},

		{get, "/v1/apps/:app/checkpoints", operators, none, s.onApp(s.checkpoints)},
		{post, "/v1/apps/:app/checkpoints", operators, none, s.onApp(s.checkpoint)},
		{del, "/v1/apps/:app/checkpoints/:id", operators, none, s.onApp(s.deleteCheckpoint)},
		{post, "/v1/apps/:app/restore", operators, small, s.onApp(s.restore)},
		{get, "/v1/apps/:app/volumes", operators, none, s.onApp(s.volumes)},
		{del, "/v1/apps/:app/volumes/:volume", operators, none, s.onApp(s.removeVolume)},
		{put, "/v1/apps/:app/volumes/:volume/size", operators, small, s.onApp(s.growVolume)},
		{get, "/v1/apps/:app/volumes/:volume/files", operators, none, s.onApp(s.exportVolume)},
		{put, "/v1/apps/:app/volumes/:volume/files", operators, archive, s.onApp(s.importVolume)},

		{get, "/v1/apps/:app/settings", operators, none, s.onApp(s.settings)},
		{put, "/v1/apps/:app/domains/:domain", operators, none, s.onApp(s.addDomain)},
		{del, "/v1/apps/:app/domains/:domain", operators, none, s.onApp(s.removeDomain)},
		{post, "/v1/apps/:app/ports", operators, small, s.onApp(s.addPort)},
		{del, "/v1/apps/:app/ports/:port", operators, none, s.onApp(s.removePort)},
		{put, "/v1/apps/:app/allow/:address", operators, none, s.onApp(s.allow)},
		{del, "/v1/apps/:app/allow/:address", operators, none, s.onApp(s.disallow)},
		{put, "/v1/apps/:app/access", operators, small, s.onApp(s.setAccess)},
		{post, "/v1/apps/:app/links", operators, small, s.onApp(s.share)},
		{put, "/v1/apps/:app/cron", operators, small, s.onApp(s.setCron)},
		{put, "/v1/apps/:app/preview-source", operators, small, s.onApp(s.setPreviewSource)},

		{get, "/v1/seeds", operators, none, s.listSeeds},
		{post, "/v1/seeds/verify", operators, none, s.verifySeeds},
		{post, "/v1/seeds/gc", operators, none, s.collectSeeds},
		{post, "/v1/backup", operators, none, s.backup},

		{get, "/v1/nodes", operators, none, s.nodes},
		{put, "/v1/nodes/:name/drain", operators, none, s.onNode(s.drain)},
		{del, "/v1/nodes/:name/drain", operators, none, s.onNode(s.undrain)},

		{get, "/v1/tokens", operators, none, s.tokens},
		{post, "/v1/tokens", operators, small, s.createToken},
		{del, "/v1/tokens/:name", operators, none, s.revokeToken},
	}
}

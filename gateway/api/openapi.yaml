openapi: 3.0.3
info:
  title: Torpor
  version: "1"
  description: |
    Served on the unix socket torpor.sock in the data directory with no token, and at
    torpor.DOMAIN with one. A call returns when its work is done.

    A long call answers with lines of JSON: progress, then one with a result or an error. An
    empty line, {}, only keeps the connection open. Hanging up cancels the call.
security:
  - token: []
paths:
  /v1/openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: This document
      x-preview-token: true
      responses:
        "200": {description: OK, content: {application/yaml: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/info:
    get:
      operationId: getInfo
      summary: Describe the server
      x-preview-token: true
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Info"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/totals:
    get:
      operationId: getTotals
      summary: "Sum up the apps, and the memory and disk that sleeping saves"
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Totals"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /metrics:
    get:
      operationId: getMetrics
      summary: Prometheus metrics
      responses:
        "200": {description: OK, content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps:
    get:
      operationId: listApps
      summary: "List apps, by name"
      x-preview-token: true
      parameters:
        - {name: name, in: query, schema: {type: string}, description: A part of the name}
        - {name: state, in: query, schema: {type: string}, description: Only apps in this state}
        - {name: preview_of, in: query, schema: {type: string}, description: Only the previews of this app}
        - {name: removed, in: query, schema: {type: boolean}, description: The removed apps instead}
        - {name: offset, in: query, schema: {type: integer}, description: How many to skip}
        - {name: limit, in: query, schema: {type: integer}, description: How many to return; all by default}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Page"}}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createApp
      summary: Make an app from a template's current seed
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Create"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: getApp
      summary: Show an app
      x-preview-token: true
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: removeApp
      summary: Remove an app; its data is kept for 7 days
      x-preview-token: true
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/removed/{app}/undelete:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: undeleteApp
      summary: "Bring back the app last removed under this name, with a new name if one is given"
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Named"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/fork:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: forkApp
      summary: "Copy an app, with its memory and disks"
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Named"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/wake:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: wakeApp
      summary: Wake an app
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/sleep:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: sleepApp
      summary: Put an app to sleep
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Sleep"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/restart:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: restartApp
      summary: Boot an app from its disks
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/exec:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: exec
      summary: Run a command in an app's VM
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Exec"}}}}
      responses:
        "101":
          description: |
            The request needs HTTP/1.1, "Connection: Upgrade" and "Upgrade: torpor-exec". Each frame
            is then a channel byte, a 32-bit big-endian length of at most 65536, and the bytes.
            The client sends 0 (input; empty at its end) and 3 (rows and columns, 16 bits each).
            The server sends 1 (output) and 2 (errors), and last 4 (the exit status, one byte) or
            5 (why the command could not run). Hanging up kills the command.
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/logs:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: getLogs
      summary: "Read an app's output, as lines of PROCESS: TEXT"
      x-preview-token: true
      parameters:
        - {name: tail, in: query, schema: {type: integer}, description: Start with this many last lines; all by default}
        - {name: follow, in: query, schema: {type: boolean}, description: Go on sending}
      responses:
        "200": {description: OK, content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/events:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: listEvents
      summary: "List an app's latest events, oldest first"
      x-preview-token: true
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Event"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/blobs/{scope}/missing:
    parameters: [{$ref: "#/components/parameters/scope"}]
    post:
      operationId: findMissingBlobs
      parameters: [{name: app, in: query, description: "The app to be deployed, if not the scope.", schema: {type: string}}]
      summary: Say which of these contents the server lacks
      x-preview-token: true
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Digests"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Digests"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/blobs/{scope}:
    parameters: [{$ref: "#/components/parameters/scope"}]
    post:
      operationId: uploadBlobs
      parameters: [{name: node, in: query, schema: {type: string}}]
      summary: "Upload contents, in the format of the Go package deploy/source"
      x-preview-token: true
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "204": {description: Stored}
        default: {$ref: "#/components/responses/Failure"}
  /v1/deploys:
    post:
      operationId: deploy
      parameters: [{name: node, in: query, schema: {type: string}}]
      summary: Deploy a plan whose contents have been uploaded
      x-preview-token: true
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Deploy"}}}}
      responses:
        "200": {description: Progress and then the outcome, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/AppFrame"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/releases:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: listReleases
      summary: "List releases, oldest first"
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Release"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/rollback:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: rollback
      summary: Make an earlier generation live
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Rollback"}}}}
      responses:
        "200": {description: Progress and then the outcome, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/AppFrame"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/env:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: listEnv
      summary: List the names of variables; values are never given out
      parameters:
        - {name: previews, in: query, schema: {type: boolean}, description: Those that previews get}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {type: string}}}}}
        default: {$ref: "#/components/responses/Failure"}
    patch:
      operationId: changeEnv
      summary: "Set and unset variables, which makes a release"
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/EnvChange"}}}}
      responses:
        "200": {description: Progress and then the outcome, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/AppFrame"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/checkpoints:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: listCheckpoints
      summary: List checkpoints
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Checkpoint"}}}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: checkpoint
      summary: Take a checkpoint
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Checkpoint"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/checkpoints/{id}:
    parameters: [{$ref: "#/components/parameters/app"}, {$ref: "#/components/parameters/id"}]
    delete:
      operationId: deleteCheckpoint
      summary: "Remove a checkpoint, and list those left"
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Checkpoint"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/restore:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: restore
      summary: Rewind memory and disks to a checkpoint
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Restore"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/App"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/volumes:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: listVolumes
      summary: List volumes
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/volumes/{volume}:
    parameters: [{$ref: "#/components/parameters/app"}, {$ref: "#/components/parameters/volume"}]
    delete:
      operationId: removeVolume
      summary: Remove a volume that is not mounted
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/volumes/{volume}/size:
    parameters: [{$ref: "#/components/parameters/app"}, {$ref: "#/components/parameters/volume"}]
    put:
      operationId: growVolume
      summary: Make a volume larger
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Resize"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/volumes/{volume}/files:
    parameters: [{$ref: "#/components/parameters/app"}, {$ref: "#/components/parameters/volume"}]
    get:
      operationId: exportVolume
      summary: Read a volume's files
      responses:
        "200": {description: OK, content: {application/x-tar: {schema: {type: string, format: binary}}}}
        default: {$ref: "#/components/responses/Failure"}
    put:
      operationId: importVolume
      summary: Put files in a volume
      requestBody: {content: {application/x-tar: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/settings:
    parameters: [{$ref: "#/components/parameters/app"}]
    get:
      operationId: getSettings
      summary: "Show domains, ports, access and the other settings"
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/domains/{domain}:
    parameters: [{$ref: "#/components/parameters/app"}, {$ref: "#/components/parameters/domain"}]
    put:
      operationId: addDomain
      summary: Add a custom domain
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: removeDomain
      summary: Remove a custom domain
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/ports:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: addPort
      summary: Pass a TCP port of the server on to the guest
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Port"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/ports/{port}:
    parameters: [{$ref: "#/components/parameters/app"}, {$ref: "#/components/parameters/port"}]
    delete:
      operationId: removePort
      summary: Stop listening on the server's port of this number
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/allow/{address}:
    parameters: [{$ref: "#/components/parameters/app"}, {$ref: "#/components/parameters/address"}]
    put:
      operationId: allow
      summary: "Let the guest reach one private ADDRESS:PORT"
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: disallow
      summary: Take that back
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/access:
    parameters: [{$ref: "#/components/parameters/app"}]
    put:
      operationId: setAccess
      summary: "Say who may visit, and revoke all links and sessions"
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Access"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/links:
    parameters: [{$ref: "#/components/parameters/app"}]
    post:
      operationId: share
      summary: Make a link to a private app
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Share"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Link"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/cron:
    parameters: [{$ref: "#/components/parameters/app"}]
    put:
      operationId: setCron
      summary: Turn cron entries on or off
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Switch"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/apps/{app}/preview-source:
    parameters: [{$ref: "#/components/parameters/app"}]
    put:
      operationId: setPreviewSource
      summary: Name the app whose volumes new previews copy; empty for none
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Named"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/seeds:
    get:
      operationId: listSeeds
      summary: "List templates, and what the store holds"
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Seeds"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/seeds/verify:
    post:
      operationId: verifySeeds
      summary: Check all that is in use in the store
      responses:
        "200": {description: Progress and then the outcome, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/StoreReportFrame"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/seeds/gc:
    post:
      operationId: collectSeeds
      summary: Delete from the store what nothing uses
      responses:
        "200": {description: Progress and then the outcome, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/StoreReportFrame"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/nodes:
    get:
      operationId: listNodes
      summary: "List the nodes that are up, and those that are down and have apps"
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Node"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/nodes/{name}/drain:
    parameters: [{$ref: "#/components/parameters/name"}]
    put:
      operationId: drainNode
      summary: "Move a node's apps to the others, and keep new ones off it"
      responses:
        "200": {description: Progress and then the outcome, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/NodeFrame"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: undrainNode
      summary: Let a node take apps again
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/backup:
    post:
      operationId: backup
      summary: Back up the whole server
      description: Only on the server's own socket, since a backup holds the secret key.
      responses:
        "200": {description: The backup, content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/tokens:
    get:
      operationId: listTokens
      summary: List tokens
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Token"}}}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createToken
      summary: Make a token; only this answer holds its secret
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/tokens/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    delete:
      operationId: revokeToken
      summary: "Revoke a token, and list those left"
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Token"}}}}}
        default: {$ref: "#/components/responses/Failure"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  responses:
    Failure: {description: The cause and the fix, content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}}
  parameters:
    app: {name: app, in: path, required: true, schema: {type: string}}
    volume: {name: volume, in: path, required: true, schema: {type: string}}
    domain: {name: domain, in: path, required: true, schema: {type: string}}
    port: {name: port, in: path, required: true, schema: {type: string}}
    address: {name: address, in: path, required: true, schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    id: {name: id, in: path, required: true, schema: {type: string}}
    scope: {name: scope, in: path, required: true, schema: {type: string}, description: The main app's name}
  schemas:
    App:
      type: object
      description: disk_bytes is what is allocated for this app alone. A deploy sets link for a private preview.
      properties:
        name: {type: string}
        url: {type: string}
        state: {type: string, enum: [running, paused, hibernated, archived, failed]}
        generation: {type: string}
        node: {type: string}
        disk_bytes: {type: integer}
        awake_reason: {type: string}
        error: {type: string}
        memory_bytes: {type: integer}
        woken_by: {type: string}
        last_request: {type: string, format: date-time}
        durable: {type: string, format: date-time}
        preview_of: {type: string}
        expires: {type: string, format: date-time}
        private: {type: boolean}
        link: {type: string}
        removed: {type: string, format: date-time}
    Page:
      type: object
      description: "total counts all matches, before offset and limit."
      properties:
        apps: {type: array, items: {$ref: "#/components/schemas/App"}}
        total: {type: integer}
    Info:
      type: object
      properties:
        version: {type: string}
        node: {type: string}
        domain: {type: string}
        vmm: {type: string, enum: [qemu, firecracker]}
        accel: {type: string, enum: [kvm, emulated]}
    Totals:
      type: object
      description: "Saved memory is that of hibernated and archived apps. Saved disk is the full size of all disks and memory images, less what is used."
      properties:
        apps: {type: integer}
        states: {type: object, additionalProperties: {type: integer}}
        memory_budget_bytes: {type: integer}
        memory_used_bytes: {type: integer}
        memory_saved_bytes: {type: integer}
        disk_used_bytes: {type: integer}
        disk_saved_bytes: {type: integer}
    Create:
      type: object
      properties:
        name: {type: string}
        from: {type: string}
    Named:
      type: object
      properties:
        name: {type: string}
    Sleep:
      type: object
      description: The default is hibernated.
      properties:
        to: {type: string, enum: [paused, hibernated, archived]}
    Exec:
      type: object
      properties:
        argv: {type: array, items: {type: string}}
        service: {type: string}
        tty: {$ref: "#/components/schemas/WindowSize"}
    WindowSize:
      type: object
      properties:
        rows: {type: integer}
        cols: {type: integer}
    Event:
      type: object
      properties:
        time: {type: string, format: date-time}
        kind: {type: string}
        message: {type: string}
        wake: {$ref: "#/components/schemas/Wake"}
    Wake:
      type: object
      description: "The stages follow each other, from start."
      properties:
        from: {type: string, enum: [paused, hibernated, archived, boot]}
        start: {type: string, format: date-time}
        stages: {type: array, items: {$ref: "#/components/schemas/Stage"}}
    Stage:
      type: object
      properties:
        name: {type: string}
        ms: {type: number}
    Digests:
      type: object
      description: "SHA256s, in lower-case hex."
      properties:
        node: {type: string, description: "In an answer, the node that lacks them: give it as `node` to the upload and the deploy."}
        digests: {type: array, items: {type: string}}
    Deploy:
      type: object
      description: "The plan is made by the Go package deploy/source. name is the main app's, also for a preview."
      properties:
        plan: {type: object}
        name: {type: string}
        name_given: {type: boolean}
        preview: {type: string}
        ttl: {type: string}
        env: {type: object, additionalProperties: {type: string}}
        build_args: {type: object, additionalProperties: {type: string}}
        build_secrets: {type: object, additionalProperties: {type: string}}
        allow: {type: array, items: {type: string}, description: "Private addresses and ports for a new app. Needs a full token."}
        keep_data: {type: boolean}
        discard_data: {type: boolean}
    Release:
      type: object
      properties:
        number: {type: integer}
        generation: {type: string}
        created: {type: string, format: date-time}
        reason: {type: string}
        live: {type: boolean}
    Rollback:
      type: object
      description: "A prefix of the generation, or empty for the one before."
      properties:
        generation: {type: string}
    EnvChange:
      type: object
      properties:
        set: {type: object, additionalProperties: {type: string}}
        unset: {type: array, items: {type: string}}
        previews: {type: boolean}
    Checkpoint:
      type: object
      description: "local means restorable from this node's disk, and durable means in the store."
      properties:
        id: {type: string}
        created: {type: string, format: date-time}
        reason: {type: string}
        generation: {type: string}
        resume_gap_ms: {type: number}
        disk_bytes: {type: integer}
        memory: {type: boolean}
        local: {type: boolean}
        durable: {type: boolean}
    Restore:
      type: object
      properties:
        checkpoint: {type: string}
    Volume:
      type: object
      description: size is in bytes. path is empty if the volume is not mounted.
      properties:
        name: {type: string}
        path: {type: string}
        size: {type: integer}
    Resize:
      type: object
      properties:
        size_bytes: {type: integer}
    Settings:
      type: object
      properties:
        domains: {type: array, items: {type: string}}
        ports: {type: array, items: {$ref: "#/components/schemas/Port"}}
        allow: {type: array, items: {type: string}}
        access: {type: string, enum: [public, private, password, forward-auth]}
        forward_auth: {type: string}
        cron_on: {type: boolean}
        cron: {type: array, items: {$ref: "#/components/schemas/Cron"}}
        preview_source: {type: string}
    Port:
      type: object
      description: "listen is ADDRESS:PORT, where port 0 picks a free one."
      properties:
        listen: {type: string}
        guest: {type: integer}
    Cron:
      type: object
      properties:
        schedule: {type: string}
        command: {type: string}
    Access:
      type: object
      properties:
        mode: {type: string, enum: [public, private, password, forward-auth]}
        password: {type: string}
        url: {type: string}
    Share:
      type: object
      description: A duration such as 2h or 7d.
      properties:
        ttl: {type: string}
    Link:
      type: object
      properties:
        url: {type: string}
        expires: {type: string, format: date-time}
    Switch:
      type: object
      properties:
        "on": {type: boolean}
    Seeds:
      type: object
      properties:
        templates: {type: array, items: {$ref: "#/components/schemas/Template"}}
        usage: {$ref: "#/components/schemas/StoreUsage"}
    Template:
      type: object
      properties:
        name: {type: string}
        generation: {type: string}
        created: {type: string, format: date-time}
        origin: {type: string}
    StoreUsage:
      type: object
      properties:
        manifests: {type: integer}
        packs: {type: integer}
        stored_bytes: {type: integer}
        cache_bytes: {type: integer}
        cache_limit: {type: integer}
    StoreReport:
      type: object
      properties:
        refs: {type: integer}
        manifests: {type: integer}
        packs: {type: integer}
        bytes: {type: integer}
        deleted: {type: integer}
        freed_bytes: {type: integer}
        problems: {type: array, items: {type: string}}
    Node:
      type: object
      properties:
        name: {type: string}
        state: {type: string, enum: [up, draining, drained, starting or stopping, down]}
        address: {type: string}
        apps: {type: integer}
        memory_budget_bytes: {type: integer, format: int64}
        memory_free_bytes: {type: integer, format: int64}
    NodeFrame:
      type: object
      properties:
        progress: {type: string}
        result: {$ref: "#/components/schemas/Node"}
        error: {$ref: "#/components/schemas/Error"}
    Token:
      type: object
      description: "With previews_of, the token may make only the calls marked x-preview-token, on previews of that app."
      properties:
        name: {type: string}
        previews_of: {type: string}
        created: {type: string, format: date-time}
        token: {type: string}
    Error:
      type: object
      properties:
        kind: {type: string, enum: [invalid, unauthorized, forbidden, not_found, exists, moved, too_large, no_room, stopping, unavailable, away, failed]}
        message: {type: string}
    Failure:
      type: object
      properties:
        error: {$ref: "#/components/schemas/Error"}
    AppFrame:
      type: object
      properties:
        progress: {type: string}
        result: {$ref: "#/components/schemas/App"}
        error: {$ref: "#/components/schemas/Error"}
    StoreReportFrame:
      type: object
      properties:
        progress: {type: string}
        result: {$ref: "#/components/schemas/StoreReport"}
        error: {$ref: "#/components/schemas/Error"}

name: Torpor preview
description: Deploys a pull request as a preview, posts its URL, and removes it when the request is closed.

inputs:
  server:
    description: The API's address, such as https://torpor.apps.example.com.
    required: true
  token:
    description: A token from `torpor token create NAME --previews-of APP`.
    required: true
  app:
    description: The main app's name.
    required: true
  directory:
    description: The template's directory.
    default: .
  ttl:
    description: How long the preview lasts without a deploy or a visit.
    default: 7d

outputs:
  url:
    description: The preview's address, or its link if it is private.
    value: ${{ steps.preview.outputs.url }}

runs:
  using: composite
  steps:
    # Values reach the script as variables, never as text to be parsed by a shell.
    - id: preview
      shell: bash
      run: '"$GITHUB_ACTION_PATH/preview.sh"'
      env:
        TORPOR_SERVER: ${{ inputs.server }}
        TORPOR_TOKEN: ${{ inputs.token }}
        APP: ${{ inputs.app }}
        DIRECTORY: ${{ inputs.directory }}
        TTL: ${{ inputs.ttl }}
        NUMBER: ${{ github.event.pull_request.number }}
        EVENT: ${{ github.event.action }}
        PRIVATE_REPOSITORY: ${{ github.event.repository.private }}
        GH_TOKEN: ${{ github.token }}

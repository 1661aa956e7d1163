# Copy this file to .github/workflows/preview.yml, and action/ to .github/actions/torpor/.
name: Preview

on:
  pull_request:
    types: [opened, reopened, synchronize, closed]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  preview:
    # Pull requests from forks get no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the client
        env:
          CLIENT_URL: ${{ vars.TORPOR_CLIENT_URL }} # where you keep bin/torpor from `make build`
        run: |
          curl -fsSL --create-dirs -o "$RUNNER_TEMP/bin/torpor" "$CLIENT_URL"
          chmod +x "$RUNNER_TEMP/bin/torpor"
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
      - uses: ./.github/actions/torpor
        with:
          server: ${{ vars.TORPOR_SERVER }}
          token: ${{ secrets.TORPOR_TOKEN }}
          app: shop

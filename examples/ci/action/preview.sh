#!/bin/bash
set -euo pipefail

ref="pr-$NUMBER"

# comment keeps one comment on the pull request up to date.
comment() {
  local marker="<!-- torpor preview of $APP -->" comments="repos/$GITHUB_REPOSITORY/issues/$NUMBER/comments" id
  id=$(MARKER=$marker gh api --paginate "$comments" \
    --jq '.[] | select(.user.type == "Bot" and (.body | startswith(env.MARKER))) | .id' | tail -n 1)
  if [[ $id ]]; then
    gh api --silent --method PATCH "repos/$GITHUB_REPOSITORY/issues/comments/$id" --raw-field body="$marker"$'\n'"$1"
  else
    gh api --silent "$comments" --raw-field body="$marker"$'\n'"$1"
  fi
}

if [[ $EVENT == closed ]]; then
  # It may have expired already, and otherwise will.
  if torpor rm --preview "$ref" -- "$APP"; then
    comment "The preview of $APP was removed."
  fi
  exit
fi

deployed=$(torpor deploy --json --name "$APP" --preview "$ref" --ttl "$TTL" --discard-data -- "$DIRECTORY")
url=$(jq -r .url <<<"$deployed")
# A private preview's link admits whoever can read it.
if [[ $PRIVATE_REPOSITORY == true ]]; then
  url=$(jq -r '.link // .url' <<<"$deployed")
fi
echo "url=$url" >>"$GITHUB_OUTPUT"
comment "Preview of $APP: $url"
